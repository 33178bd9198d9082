package consume

import (
	"slices"

	"msgctl/internal/consume/plan"
	"msgctl/internal/consume/sched"
	"msgctl/internal/handler"
)

// poolOf returns the number of the pool without whose processes none of a source's messages can start, or 0 if there is none.
func (w *Worker) poolOf(s *plan.Source) int {
	if _, pooled := s.SoleHandler().(handler.Pooled); !pooled {
		return 0
	}
	return 1 + slices.IndexFunc(w.plan.Sources, func(other *plan.Source) bool { return other.SoleHandler() == s.SoleHandler() })
}

// watchPools boots the processes that the sources need, and tells the scheduler how many of them are ready.
func (w *Worker) watchPools() {
	w.resizePools()
	for i, s := range w.plan.Sources {
		if w.poolOf(s) != i+1 {
			continue
		}
		s.SoleHandler().(handler.Pooled).Watch(func(r handler.Readiness) {
			failing := r.Ready == 0 && r.Err != nil
			w.down.handlers[i].Store(failing)
			w.step(sched.Ready{Pool: i + 1, Count: r.Ready, Failing: failing})
		})
	}
}

func (w *Worker) resizePools() {
	for _, pool := range w.plan.Pools() {
		pool.Resize(w.Slots())
	}
}
