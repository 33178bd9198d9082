package sched

import (
	"slices"
	"time"
)

// SettleGrace is how long a stopping worker keeps trying to record outcomes, once its handlers have ended.
const SettleGrace = 5 * time.Second

// Stop is the event that the worker is to start no further message.
type Stop struct{}

// Commands that need no answer.
type (
	// Stopping tells the slots to start no further message of their batches.
	Stopping struct{}
	// Exit is the last command.
	Exit struct{}
)

type shutdown struct {
	begun  bool
	exitAt time.Time
}

func (Stop) apply(s *Scheduler) {
	if !s.shutdown.begun {
		s.shutdown.begun = true
		s.do(Stopping{})
	}
}

func (s *Scheduler) windDown() {
	stop := &s.shutdown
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
