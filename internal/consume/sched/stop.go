package sched

import (
	"slices"
	"time"
)

// SettleGrace is how long a stopping worker keeps trying to record outcomes, once its handlers have ended.
const SettleGrace = 5 * time.Second

// Stop is the event that the worker is to start no further message.
type Stop struct {
	InterruptAfter time.Duration // 0 to wait for the handlers for as long as they take
}

// Commands that need no answer.
type (
	// Stopping tells the slots to start no further message of their batches.
	Stopping struct{}
	// Interrupt ends the handlers that are running.
	Interrupt struct{}
	// Exit is the last command.
	Exit struct{}
)

type shutdown struct {
	begun               bool
	interruptAt, exitAt time.Time
}

func (e Stop) apply(s *Scheduler) {
	if !s.shutdown.begun {
		s.shutdown.begun = true
		s.do(Stopping{})
	}
	if e.InterruptAfter > 0 {
		s.shutdown.interruptAt = earliest(s.shutdown.interruptAt, s.now.Add(e.InterruptAfter))
	}
}

func (s *Scheduler) windDown() {
	stop := &s.shutdown
	if !stop.interruptAt.IsZero() && s.due(stop.interruptAt) {
		stop.interruptAt = time.Time{}
		s.do(Interrupt{})
	}
	if !stop.begun || s.busy > 0 || len(s.batches.jobs) > 0 {
		return
	}
	if stop.exitAt.IsZero() {
		stop.exitAt = s.now.Add(SettleGrace)
	}
	taking := slices.ContainsFunc(s.sources, func(src *source) bool {
		return src.table.claiming || src.relays > 0 || src.reporting || len(src.done) > 0
	})
	if s.held == 0 && !taking || s.due(stop.exitAt) {
		s.do(Exit{})
	}
}
