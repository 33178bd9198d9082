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

// runSlot works on one message at a time, or one batch of the sql handler, until the worker stops taking more.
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
		case jobs := <-todo:
			w.work(abort, jobs)
			w.done <- jobs
		}
	}
}

// work sets the outcomes of one source's jobs. One that has waited too long keeps its zero outcome, and is released.
func (w *Worker) work(abort context.Context, jobs []*job) {
	start, s := time.Now(), jobs[0].source
	s.busy.Add(1)
	var attempts []*attempt
	for _, j := range jobs {
		var a *attempt
		if w.taking.Err() == nil && start.Before(*j.startBy.Load()) {
			j.outcome, a = w.decide(j)
		}
		if a != nil {
			attempts = append(attempts, a)
		}
	}
	if len(attempts) > 0 {
		w.run(abort, attempts)
	}
	s.busy.Add(-1)
	took := time.Since(start) / time.Duration(len(jobs))
	for _, j := range jobs {
		// Here and not in the loop, or this slot would start another message first.
		if j.took = took; j.fatal != nil {
			w.stopTaking()
		}
		w.countFailure(j.outcome)
	}
}

func (w *Worker) countFailure(o outcome) {
	if limit := w.opts.FailureLimit; limit > 0 && o.isFailure() && w.failures.Add(1) >= int64(limit) {
		w.stopTaking()
	}
}
