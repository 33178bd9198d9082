package consume

import (
	"msgctl/internal/consume/sched"
	"msgctl/internal/transport"
)

// status is what the worker tells the fleet.
func (w *Worker) status() transport.WorkerStatus {
	w.turn.Lock()
	defer w.turn.Unlock()
	status := transport.WorkerStatus{Stopping: w.life.Taking.Err() != nil}
	for i, s := range w.plan.Sources {
		if w.scheduler.IsQuiet(i) {
			status.Quiet = append(status.Quiet, s.Name)
		}
		if w.down.breakers[i].Load() {
			status.Breakers = append(status.Breakers, s.Name)
		}
	}
	return status
}

// HasOpenBreaker reports whether the breaker of one of the inputs is open.
func (w *Worker) HasOpenBreaker(input int) bool { return w.down.breakers[input].Load() }

// Busy returns how many handlers are running.
func (w *Worker) Busy() int {
	w.turn.Lock()
	defer w.turn.Unlock()
	if w.scheduler == nil {
		return 0
	}
	return w.scheduler.Busy()
}

// Crowd has the worker ask Hooks.Others again.
func (w *Worker) Crowd() {
	w.crowding.Lock()
	defer w.crowding.Unlock()
	if w.opts.Others != nil {
		w.step(sched.Crowded{Others: w.opts.Others()})
	}
}
