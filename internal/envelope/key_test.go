package envelope

import "testing"

func TestNotedKeyLastsUntilItsFieldIsSet(t *testing.T) {
	noted := Encoded{Body: `{"order":{"id":"b","note":""},"orders":1}`, Headers: `{"type":"A"}`}.WithKey("order.id", "a")
	for field, lasts := range map[string]bool{"order.note": true, "orders": true, "order.id": false} {
		e, err := Decode(noted)
		if err == nil {
			err = e.SetField(field, "2")
		}
		if err != nil {
			t.Fatal(err)
		}
		if key, found := e.NotedKey("order.id"); found != lasts || found && key != "a" {
			t.Errorf("after setting %s: got %q and %v", field, key, found)
		}
		if _, found := e.NotedKey("customer"); found {
			t.Error("the key of one field counts for another")
		}
	}
}
