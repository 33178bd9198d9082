package envelope

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestTargetGetsTheBytesThatWereEncodedForIt(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	php, _ := New(PHP, `App\Ping`, []byte(`{"n":1}`))
	encoded, _ := php.Encode(Signing{})
	messages := []Encoded{encoded, {`{"n":1}`, `{"type":"ping"}`}, {"<ping/>", `{"type":"ping"}`}, {"", "[]"}}
	for range 200 {
		body := make([]byte, random.IntN(40))
		for i := range body {
			body[i] = byte(random.IntN(256))
		}
		messages = append(messages, Encoded{string(body), "[]"})
	}
	for i, want := range messages {
		row, err := want.ForOutbox("orders")
		for retries := i % 3; err == nil; retries-- {
			var e *Envelope
			e, err = Decode(row)
			if err != nil {
				break
			}
			if target, _ := e.OutboxTarget(); target != "orders" || !isText(row.Body) {
				t.Fatalf("%q: the row is %q", want, row)
			}
			if retries == 0 {
				e.StampForward()
				row, err = e.Encode(Signing{})
				break
			}
			e.StampRetry(Error{Message: "refused"}, time.Second, time.Now())
			row, err = e.Encode(Signing{})
		}
		if err != nil || row != want {
			t.Fatalf("got %q, %v; want %q", row, err, want)
		}
	}
}
