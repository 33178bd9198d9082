package consume

import (
	"context"
	"time"
)

// runSlot works on one message at a time, until the worker stops taking more.
func (w *Worker) runSlot(abort context.Context) {
	for {
		select {
		case <-w.taking.Done():
			return
		case j := <-w.todo:
			// A job that has waited too long keeps its zero outcome, and is released.
			if start := time.Now(); w.taking.Err() == nil && start.Before(*j.startBy.Load()) {
				j.outcome, j.fatal = w.decide(abort, j)
				j.took = time.Since(start)
				// Here and not in the loop, or this slot would start another message first.
				if j.fatal != nil {
					w.stopTaking()
				}
				w.countFailure(j.outcome)
			}
			w.done <- j
		}
	}
}

func (w *Worker) countFailure(o outcome) {
	if limit := w.opts.FailureLimit; limit > 0 && o.isFailure() && w.failures.Add(1) >= int64(limit) {
		w.stopTaking()
	}
}
