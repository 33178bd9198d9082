package transport

import (
	"context"
	"time"
)

// HistoryEntry is one attempt or forward.
type HistoryEntry struct {
	Timing
	Attempt                    int
	Transport, MessageID, Type string
	Worker, TraceID            string
	Ending
	Fields map[string]string
	// Resumed is set if an earlier attempt may have succeeded without leaving an entry.
	Resumed bool
}

// Ending is what became of an attempt.
type Ending struct {
	Outcome, Target   string
	ErrorClass, Error string
}

// Timing is when an attempt ran.
type Timing struct {
	FinishedAt   time.Time
	Waited, Took time.Duration // Waited is 0 if it is not known
}

// The outcomes that code outside the worker goes by.
const (
	HandledOutcome   = "handled"
	ForwardedOutcome = "forwarded"
	DuplicateOutcome = "duplicate"
)

// History is the entries in one database. A table writes those of its own messages itself, as it settles them.
type History interface {
	// Check reports why entries could not be written or pruned.
	Check(ctx context.Context) error
	// Add returns an error only in an outage, and can then be tried again.
	Add(ctx context.Context, entries []*HistoryEntry) error
	// Prune removes some entries that are past their retention, and reports whether there may be more.
	Prune(ctx context.Context) (more bool, err error)
}
