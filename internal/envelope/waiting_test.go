package envelope

import (
	"reflect"
	"strings"
	"testing"
)

func TestWaitingRowGivesTheMessageBack(t *testing.T) {
	hints := &Hints{Again: true, Queue: "orders", Priority: new(int64(7)), Deduplication: "d"}
	for _, m := range []Encoded{
		{Body: `{"price":"5 €"}`, Headers: `{"type":"A"}`},
		{Body: "\x00\xff", Headers: "[]"},
		{Body: "text", Headers: "not JSON"},
	} {
		for _, ascii := range []bool{false, true} {
			row := ToWaiting(m, hints, ascii)
			if !isText(row.Body) || ascii && !isASCII(row.Body+row.Headers) {
				t.Errorf("%q cannot be stored", row)
			}
			if back, got, err := FromWaiting(row); err != nil || back != m || !reflect.DeepEqual(got, hints) {
				t.Errorf("%q came back as %q with %+v: %v", m, back, got, err)
			}
		}
	}
}

func TestRowWithoutItsWaitingNoteIsRefused(t *testing.T) {
	if _, _, err := FromWaiting(Encoded{Body: "{}", Headers: `{"type":"A"}`}); err == nil || !strings.Contains(err.Error(), waitingNote) {
		t.Fatalf("got %v", err)
	}
}
