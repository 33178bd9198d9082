package failed

import (
	"fmt"
	"testing"

	"msgctl/internal/browse"
	"msgctl/internal/transport"
)

func TestReportLeavesOutWhatAWorkerHoldsOrHasChanged(t *testing.T) {
	held, changed, plain := &browse.Entry{Message: &transport.Message{ID: "1", Claimed: true}}, &browse.Entry{Message: &transport.Message{ID: "2"}}, &browse.Entry{Message: &transport.Message{ID: "3"}}
	var r Report
	r.written(r.unclaimed([]*browse.Entry{held, changed, plain}), []*transport.Message{changed.Message})
	if r.DoneCount != 1 || len(r.Stayed) != 2 || r.Stayed[0].Reason != heldReason || r.Stayed[1].IDs[0] != "2" {
		t.Fatalf("got %+v", r)
	}
}

func TestReportStaysSmallAndCountsEveryMessage(t *testing.T) {
	var r Report
	for n := range 1000 {
		r.Stay(&browse.Entry{Message: &transport.Message{}}, fmt.Sprint("reason ", n))
	}
	if last := r.Stayed[len(r.Stayed)-1]; len(r.Stayed) != maxReasons+1 || last.Count != 1000-maxReasons || len(last.IDs) != maxIDs {
		t.Fatalf("%d reasons, the last with %+v", len(r.Stayed), last)
	}
}
