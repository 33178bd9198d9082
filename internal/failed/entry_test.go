package failed

import (
	"fmt"
	"testing"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/transport"
)

func TestFilterGoesByWhatIsShown(t *testing.T) {
	at := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	e := &Entry{queue: &queue{config: &config.Config{}}, Type: `App\Paid`, Failure: envelope.Failure{
		Origin: envelope.Origin{Transport: "high"}, Error: envelope.Error{Message: "a timeout of 5 s"}, At: at.Add(900 * time.Millisecond),
	}}
	for _, f := range []Filter{{}, {Class: `\App\Paid`}, {Error: "timeout"}, {OriginalTransport: "high"}, {After: at, Before: at}} {
		if !f.matches(e) {
			t.Errorf("%+v does not match", f)
		}
	}
	for _, f := range []Filter{{Class: "Paid"}, {Error: "Timeout"}, {OriginalTransport: "low"}, {After: at.Add(time.Second)}, {Before: at.Add(-time.Second)}} {
		if f.matches(e) || !f.Narrows() {
			t.Errorf("%+v matches", f)
		}
	}
	if (Filter{Before: at}).matches(&Entry{}) {
		t.Error("a message of unknown age counts as old")
	}
}

func TestReportLeavesOutWhatAWorkerHoldsOrHasChanged(t *testing.T) {
	held, changed, plain := &Entry{Message: &transport.Message{ID: "1", Claimed: true}}, &Entry{Message: &transport.Message{ID: "2"}}, &Entry{Message: &transport.Message{ID: "3"}}
	var r Report
	r.written(r.unclaimed([]*Entry{held, changed, plain}), []*transport.Message{changed.Message})
	if r.DoneCount != 1 || len(r.Stayed) != 2 || r.Stayed[0].Reason != heldReason || r.Stayed[1].IDs[0] != "2" {
		t.Fatalf("got %+v", r)
	}
}

func TestReportStaysSmallAndCountsEveryMessage(t *testing.T) {
	var r Report
	for n := range 1000 {
		r.stay(&Entry{Message: &transport.Message{}}, fmt.Sprint("reason ", n))
	}
	if last := r.Stayed[len(r.Stayed)-1]; len(r.Stayed) != maxReasons+1 || last.Count != 1000-maxReasons || len(last.IDs) != maxIDs {
		t.Fatalf("%d reasons, the last with %+v", len(r.Stayed), last)
	}
}
