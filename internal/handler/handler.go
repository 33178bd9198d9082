// Package handler declares how the user's code is run on a message. Each subpackage implements one kind of handler.
// A handler gives a verdict, and knows nothing of retries or queues.
package handler

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/pg"
)

// ErrCannotStart means that no message could be handled, so no message should lose an attempt.
var ErrCannotStart = errors.New("the handler cannot start")

// Handler handles messages, any number at once.
type Handler interface {
	Traits() Traits
	// Check reports why the handler cannot work, as far as that shows without starting a process.
	Check(ctx context.Context) error
	// Handle makes one attempt. When ctx ends, the attempt is interrupted.
	Handle(ctx context.Context, r *Request) Result
	// Close returns once the handler's processes are gone.
	Close()
}

// Traits are all that a caller may know of a handler's kind.
type Traits struct {
	// Timeout applies if no setting gives one. 0 means no limit.
	Timeout time.Duration
	// Decodes is set if the application itself decodes, verifies and encodes the messages. A request then has no payload.
	Decodes bool
	// RecordsInbox is set if the handler commits Request.Entry together with its effects. Otherwise the caller records the entry.
	RecordsInbox bool
	// DB is the only database in which it can do so, or nil.
	DB *pg.DB
	// Login is that of DB, as config.Config.LoginOf gives it.
	Login string
}

// Batcher is a Handler that can take several messages at once.
type Batcher interface {
	// BatchSize returns how many messages it takes just now.
	BatchSize() int
	// HandleBatch gives each request a result, in order. It passes them to done in one or more parts.
	HandleBatch(ctx context.Context, requests []*Request, done func([]Result))
}

// Flusher is a Handler that may answer Deferred.
type Flusher interface {
	// Flush gets the results of the messages that were deferred by processes which are idle now.
	Flush(ctx context.Context)
}

// Announcer is a Handler whose application has listeners, which decide what follows a failed attempt.
type Announcer interface {
	// Announce tells them of a failure that they have not seen, and runs no handler. If they cannot be told, it returns that failure.
	Announce(ctx context.Context, r *Request, failure Result) Result
}

// Pooled is a Handler that keeps a process for each slot.
type Pooled interface {
	// Start comes before the first message, and reports why the handler could not take on the workload.
	Start(ctx context.Context, workload Workload) error
	// Resize sets the number of slots.
	Resize(slots int)
	// Watch has the handler boot all its processes now, and not when the first message comes. It tells each change to
	// changed, which must not call the handler.
	Watch(changed func(Readiness))
}

// Readiness is the state of a Pooled handler's processes.
type Readiness struct {
	Ready int   // have booted, and are idle or at work
	Err   error // why the latest boot failed, if it did
}

// Workload is what a Pooled handler is told in advance.
type Workload struct {
	Transports []string        // that the messages will be from, as the application knows them
	Inboxes    []*config.Inbox // that they will count in
}

// Lifetime ties a handler to the worker that runs it.
type Lifetime struct {
	// Taking ends when no further message may start. Abort ends when whatever still runs has to end.
	Taking, Abort context.Context
	// StopTimeout is how long a process may take to exit once it has been asked to. 0 means until Abort ends.
	StopTimeout time.Duration
	// GiveUp stops the worker with an error that wraps ErrCannotStart. Taking has ended when it returns.
	GiveUp func(error)
}

// Options is what all the handlers of one worker share.
type Options struct {
	Lifetime
	Slots  int // the most messages at once
	Log    *slog.Logger
	Stdout *os.File
	// LogLine gets each line that a child process logs, without its end.
	LogLine func(line []byte)
	// MemoryLimit restarts a long-lived process that has grown past so many bytes.
	MemoryLimit int64
	// EndSessions ends the PostgreSQL sessions that have an application_name.
	EndSessions func(name string) error
	// Restarted, if set, is told the reason whenever a long-lived process has ended and is to be replaced.
	Restarted func(reason string)
}
