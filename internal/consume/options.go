// Package consume is the worker: it claims messages in order of priority, has
// each one handled or forwarded, and settles it.
//
// One goroutine, the loop in worker.go, starts every claim, refresh and write,
// so a message's refresh and its settlement can never overlap. Slots
// (slot.go) run the handlers and say what should become of each message
// (decide.go). Only settle.go makes that happen, except that the sql handler
// removes the rows that it has handled in its own transaction, and so does the
// express that forwards an outbox's backlog (express.go).
package consume

import (
	"log/slog"
	"time"

	"msgctl/internal/handler"
	"msgctl/internal/transport"
)

// Options are the settings of one run. A zero limit or time-out means none.
type Options struct {
	Concurrency Range
	FetchSize   int           // messages per claim; 0 lets batches size themselves
	Sleep       time.Duration // between polls of an idle worker
	Keepalive   time.Duration // the longest time between refreshes of a claim

	UntilEmpty   bool
	Limit        int
	FailureLimit int
	MemoryLimit  int64
	TimeLimit    time.Duration

	HandlerTimeout time.Duration
	StopTimeout    time.Duration
	// HeartbeatTimeout is the silence after which other workers release this one's messages.
	HeartbeatTimeout time.Duration

	// Once is for failed:retry --handle: a message that fails again is not
	// retried, but stays in its failure transport with the new error.
	Once bool
	// Settled, if set, is told of each message whether it was handled or forwarded.
	Settled func(m *transport.Message, done bool)

	// Observe, if set, is told what became of each message.
	Observe func(Observation)

	Handlers handler.Options
	Log      *slog.Logger
}

// Summary counts what became of the messages.
type Summary struct {
	Handled, Forwarded int
	Duplicates         int // that the inbox stopped
	Retried, Failed    int
	SetAside           int
	Postponed          int // through an outage, at no attempt
	Lost               int // claims that lapsed, whose outcome was dropped
}
