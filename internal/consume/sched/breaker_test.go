package sched

import (
	"testing"
	"time"
)

// failing is what the simulation has seen of a source's failures.
type failing struct {
	inARow    map[string]bool // the messages that have failed since the last success
	isTripped bool            // by the scheduler's word
	openAt    time.Time       // when a failure last opened the breaker, or left it open
	probe     *delivery       // the latest
	probedAt  time.Time       // when a probe last failed
}

// noteResults comes between an event and the commands that it has led to.
func (w *world) noteResults(event Event) {
	switch e := event.(type) {
	case Finished:
		for i, j := range e.Jobs {
			w.noteResult(j, e.Results[i])
		}
	case Resolved:
		w.noteResult(e.Job, e.Result)
	}
}

func (w *world) noteResult(j *Job, r Result) {
	switch src := w.sources[j.Source]; {
	case src.BreakAfter == 0:
	case r.Kind == Handled || r.Kind == Committed:
		src.inARow, src.probedAt = nil, time.Time{}
	case r.Culprit != "":
		if src.inARow == nil {
			src.inARow = map[string]bool{}
		}
		src.inARow[r.Culprit] = true
		if src.shouldBeOpen() {
			src.openAt, src.postponedAt = w.now, w.now
		}
		if src.shouldBeOpen() && j.IsProbe {
			src.probedAt = w.now
		}
	}
}

func (src *simSource) shouldBeOpen() bool {
	return src.BreakAfter > 0 && len(src.inARow) >= src.BreakAfter
}

func (w *world) judgeBreakers() {
	for _, src := range w.sources {
		w.require(src.isTripped == src.shouldBeOpen(), "a breaker does not follow the failures")
	}
}

func (w *world) judgeProbe(src *simSource, jobs []*Job) {
	if !src.isTripped {
		return
	}
	w.require(len(jobs) == 1 && jobs[0].IsProbe && (src.probe == nil || !src.probe.running), "a probe has company")
	src.probe = deliveryOf(jobs[0])
	w.require(w.now.Sub(src.probedAt) >= shortestProbeRest, "a probe follows another without a rest")
}

func TestOutageOfFiveMinutesCostsFewCallsAndHoldsUpNoOtherSource(t *testing.T) {
	for _, slots := range []int{1, 8, 32} {
		w := plainWorld(slots, Source{BreakAfter: 5}, Source{})
		end := epoch.Add(5 * time.Minute)
		mails := w.send(0, 0, 1000, 50*time.Millisecond)
		for _, m := range mails {
			m.unavailableTill = end
		}
		other := w.send(1, time.Minute, 100, 50*time.Millisecond)
		tried := 0
		w.after(end.Sub(epoch)-1, func() { tried = len(w.sources[0].inARow) })
		w.run()
		if tried > slots+20 || latestStart(mails).Sub(end) > longestProbeRest+time.Minute {
			t.Errorf("%d slots tried %d messages in the outage, and the last %v after it", slots, tried, latestStart(mails).Sub(end))
		}
		if took := latestStart(other).Sub(epoch) - time.Minute; took > 7*time.Second {
			t.Errorf("%d slots took %v for the other source", slots, took)
		}
	}
}
