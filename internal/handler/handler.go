// Package handler runs the user's code on a message, and returns a Verdict. It knows nothing of retries or queues.
package handler

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/inbox"
	"msgctl/internal/transport"
)

// Verdict is how an attempt ended. The values are those of the worker protocol.
type Verdict string

// The verdicts.
const (
	Ack         Verdict = "ack"
	Retry       Verdict = "retry"
	Fail        Verdict = "fail"        // no retry
	Unavailable Verdict = "unavailable" // an outage, and so no attempt
	// Undecodable comes only from the bridge. It counts as Retry, but after its last attempt the message is set aside.
	Undecodable Verdict = "undecodable"
	// NotStarted is for a message of a batch that goes back untouched.
	NotStarted Verdict = "not started"
	// Limited is like NotStarted, for a message whose transport's rate limiter has no token until Result.Delay has passed.
	Limited Verdict = "limited"
	// Deferred is for a message that a batch handler has taken. Its result comes on Later, at the latest with a Flush.
	Deferred Verdict = "deferred"
)

// Classes of the errors that msgctl reports for a handler.
const (
	errorClass   = `Msgctl\HandlerError`
	diedClass    = `Msgctl\HandlerDied`
	refusedClass = `Msgctl\UnsupportedMessage`
)

// ErrCannotStart means that no message could be handled, so no message should lose an attempt.
var ErrCannotStart = errors.New("the handler cannot start")

// Request is one message to handle.
type Request struct {
	envelope.Record
	Body     string
	Headers  string // a JSON object
	Encoding envelope.Encoding
	// Receiver and FailureReceiver are for the bridge. They are the application's names for the transport
	// and for its failure transport. FailureReceiver is empty unless a failed message is to move there.
	Receiver, FailureReceiver string
	// BrokeOffBefore is set if an earlier Result for this message had BrokeOff.
	BrokeOffBefore bool
	// Retries is how many retries the message has used. The bridge restores the count if the application's serializer has dropped it.
	Retries int
	// Entry is the message's entry in an inbox. The bridge and sql handlers record
	// it together with their effects. For other handlers, the caller records it.
	Entry inbox.Entry
	// Message and Stopping are for the sql handler, which deletes Message together with
	// the statement's effects. Stopping ends once no further message should start.
	Message  *transport.Message
	Stopping context.Context
	Timeout  time.Duration         // 0 for none. Only sql and a flush enforce it themselves
	Trace    envelope.TraceContext // of this attempt, if it is traced
	// NewProcess is set by the handler if it has started a long-lived process for this message.
	NewProcess bool
	Series     *Series // may be nil

	startWithin time.Duration // is set while the request is encoded to be sent ahead
}

// Result is the outcome of one attempt.
type Result struct {
	Verdict Verdict
	Error   envelope.Error // unless the verdict is Ack
	Delay   *time.Duration // before the retry, in place of the strategy's
	// Resend comes from the bridge, which has then applied the strategy itself.
	// With Unavailable, it has the stamps of the handlers that succeeded before the outage.
	Resend *Resend
	Later  <-chan Result

	// With an Ack.
	Dispatch  json.RawMessage // a worker's follow-ups
	Duplicate bool            // the inbox had it, so nothing ran
	Settled   bool            // its row was deleted in the same transaction as its effects

	// BrokeOff is set if the attempt ended in a way that may be an outage, or may be this message's doing.
	BrokeOff bool

	// Prefetch is how many records the handler's process takes ahead of the one that it works on.
	Prefetch int

	ended bool // with NotStarted: the process had ended, and another may take the message
	last  bool // the process takes no further message
	down  bool // the outage is not about this message

	// From the bridge, whose every line may settle messages that were deferred.
	number  int // the bridge's number for this message, if it is deferred
	earlier map[int]Result
	goodbye string // why the process has ended in place of a reply
}

// Resend is a failed message as the application stamped it, in the encoding of a transport.
type Resend struct {
	Transport string
	envelope.Encoded
	DroppedRetries int `json:"dropped_retries"` // the count of retries, if the encoding lacks it
}

// Handler handles messages, any number at once.
type Handler interface {
	// Check reports why the handler cannot work, as far as that shows without starting a process.
	Check(ctx context.Context) error
	// Start comes before the first message, and reports why the handler could not take on the workload.
	Start(ctx context.Context, workload Workload) error
	// Handle returns an error only if the handler cannot start, or if ctx ended and the handler was
	// interrupted before it gave a verdict. If the handler cannot start, the Result may have a verdict too.
	Handle(ctx context.Context, r *Request) (Result, error)
	// Trim ends idle processes until at most so many are left in all.
	Trim(processes int)
	// Close returns once the handler's processes are gone.
	Close()
}

// Batcher is a Handler that may defer messages.
type Batcher interface {
	// Flush gets the results of the messages that were deferred by processes which are idle now.
	Flush(ctx context.Context)
}

// Workload is what the bridge has to know in advance.
type Workload struct {
	Receivers []string        // the application's transports that the messages will be from
	Inboxes   []*config.Inbox // that they will count in
}

// Options is what all the handlers of one command share.
type Options struct {
	Stdout, Stderr *os.File
	// LogLine, if set, gets each line that a handler writes to stderr, in place of Stderr.
	LogLine func(line []byte)
	Log     *slog.Logger
	// MemoryLimit restarts a worker process that has grown past so many bytes.
	MemoryLimit int64
	Slots       int           // the most messages at once
	IdleLimit   time.Duration // of a transaction
	HTTPSecret  string        // overrides the secret in the settings
	Bridge      BridgeOptions
	// EndSessions ends the PostgreSQL sessions that have an application_name.
	EndSessions func(name string) error
	// Restarted, if set, is told the reason whenever a long-lived process has ended and is to be replaced.
	Restarted func(reason string)
}

// New checks a handler's settings, as far as that is possible without a
// message, and starts nothing. The kind sql has NewSQL.
func New(settings *config.Handler, opts Options) (Handler, error) {
	if settings.Kind == config.HTTPHandler {
		return newHTTP(settings, opts)
	}
	l := &launcher{settings: settings, opts: opts}
	if err := l.check(); err != nil {
		return nil, err
	}
	switch settings.Kind {
	case config.ExecHandler:
		return &execHandler{l}, nil
	case config.WorkerHandler:
		return newWorkerPool(l)
	case config.BridgeHandler:
		return newBridge(l), nil
	default:
		return nil, fmt.Errorf("unknown kind of handler %q", settings.Kind)
	}
}

// DefaultTimeout returns how long a handler may run if no setting says, or 0 for no limit.
// Only http has one, since its wait is on the network and not on the user's own process.
func DefaultTimeout(settings *config.Handler) time.Duration {
	if settings.Kind == config.HTTPHandler {
		return 30 * time.Second
	}
	return 0
}

func failure(verdict Verdict, class, format string, args ...any) Result {
	return Result{Verdict: verdict, Error: envelope.Error{Class: class, Message: fmt.Sprintf(format, args...)}}
}
