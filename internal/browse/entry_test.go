package browse

import (
	"testing"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/envelope"
)

func TestFilterGoesByWhatIsShown(t *testing.T) {
	at := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	decoded, _ := envelope.Decode(envelope.Encoded{Body: "{}", Headers: `{"type":"App\\Paid"}`})
	e := &Entry{Queue: &Queue{config: &config.Config{}}, Envelope: decoded, Type: `App\Paid`, Failure: envelope.Failure{
		Origin: envelope.Origin{Transport: "high"}, Error: envelope.Error{Message: "a timeout of 5 s"}, At: at.Add(900 * time.Millisecond),
	}}
	for _, f := range []Filter{{}, {Class: `\App\Paid`}, {Error: "timeout"}, {OriginalTransport: "high"}, {After: at, Before: at}} {
		if f.matches(e) != Yes {
			t.Errorf("%+v does not match", f)
		}
	}
	for _, f := range []Filter{{Class: "Paid"}, {Error: "Timeout"}, {OriginalTransport: "low"}, {After: at.Add(time.Second)}, {Before: at.Add(-time.Second)}} {
		if f.matches(e) != No || !f.Narrows() {
			t.Errorf("%+v matches", f)
		}
	}
}

func TestFilterSaysWhatItCannotTell(t *testing.T) {
	at, where := time.Now(), []Field{{"tenant", "acme"}}
	aside := &Entry{SetAside: true, Failure: envelope.Failure{Origin: envelope.Origin{Transport: "high"}, Error: envelope.Error{Message: "bad"}}}
	for name, c := range map[string]struct {
		filter Filter
		entry  *Entry
		want   Answer
	}{
		"no condition":                  {Filter{}, &Entry{}, Yes},
		"an unknown age":                {Filter{Before: at}, &Entry{}, CannotTell},
		"an unknown class":              {Filter{Class: "A"}, &Entry{}, CannotTell},
		"an unknown error":              {Filter{Error: "bad"}, &Entry{}, CannotTell},
		"an unknown payload":            {Filter{Where: where}, aside, CannotTell},
		"the notes of a row set aside":  {Filter{Error: "bad", OriginalTransport: "high"}, aside, Yes},
		"another condition that fails":  {Filter{Where: where, OriginalTransport: "low"}, aside, No},
		"a message that has not failed": {Filter{OriginalTransport: "high"}, &Entry{Pending: true}, No},
	} {
		if got := c.filter.matches(c.entry); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
