package consume

import (
	"context"
	"sync/atomic"
	"time"
)

// slotGate says how many of the slots may work.
type slotGate struct{ current atomic.Pointer[slotLevel] }

type slotLevel struct {
	count   int
	changed chan struct{} // closed when another level replaces this one
}

func (g *slotGate) count() int { return g.current.Load().count }

func (g *slotGate) resize(count int) {
	if old := g.current.Swap(&slotLevel{count, make(chan struct{})}); old != nil {
		close(old.changed)
	}
}

// runSlot works on one message at a time, until the worker stops taking more.
func (w *Worker) runSlot(abort context.Context, number int) {
	for {
		level, todo := w.slots.current.Load(), w.todo
		if number >= level.count {
			todo = nil
		}
		select {
		case <-w.taking.Done():
			return
		case <-level.changed:
		case j := <-todo:
			// A job that has waited too long keeps its zero outcome, and is released.
			if w.taking.Err() == nil && time.Now().Before(*j.startBy.Load()) {
				w.work(abort, j)
			}
			w.done <- j
		}
	}
}

func (w *Worker) work(abort context.Context, j *job) {
	start := time.Now()
	j.source.busy.Add(1)
	j.outcome, j.fatal = w.decide(abort, j)
	j.source.busy.Add(-1)
	j.took = time.Since(start)
	// Here and not in the loop, or this slot would start another message first.
	if j.fatal != nil {
		w.stopTaking()
	}
	w.countFailure(j.outcome)
}

func (w *Worker) countFailure(o outcome) {
	if limit := w.opts.FailureLimit; limit > 0 && o.isFailure() && w.failures.Add(1) >= int64(limit) {
		w.stopTaking()
	}
}
