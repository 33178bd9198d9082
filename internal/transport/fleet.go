package transport

import (
	"context"
	"errors"
	"time"

	"msgctl/internal/config"
)

// ErrNoFleet means that a database lacks the msgctl schema, or the grants on it.
var ErrNoFleet = errors.New("no fleet tables")

// Member is a worker, as the others and the operator see it.
type Member struct {
	ID         string
	Host       string
	PID        int
	Transports []string
	// Directory is the application's, with links followed, and Version is msgctl's.
	Directory, Version string
	// Timeout is the silence after which it counts as dead.
	Timeout time.Duration
}

// Heartbeat is what changes from one heartbeat to the next.
type Heartbeat struct {
	Concurrency int
	Rate        float64   // messages a second
	Running     []Running // the longest first
}

// WorkerStatus is what else a worker says of itself. Its JSON form is stored.
type WorkerStatus struct {
	Stopping bool     `json:"stopping,omitempty"` // it starts no further message
	Quiet    []string `json:"quiet,omitempty"`    // its paused transports of which it holds no message
	Breakers []string `json:"breakers,omitempty"` // its transports whose breaker is open
	Failure  string   `json:"failure,omitempty"`  // why its process does not stay up
}

// Running is a message that a handler is at work on. Its JSON form is stored, and public.
type Running struct {
	Transport string  `json:"transport"`
	ID        string  `json:"id"`
	MessageID string  `json:"message_id"`
	Type      string  `json:"type"`
	Seconds   float64 `json:"seconds"`
	// HoldsUp is set for a message that has used up its retries, and keeps an ordered broker's other messages waiting.
	HoldsUp bool `json:"holds_up,omitempty"`
}

// Time returns for how long it has run.
func (r Running) Time() time.Duration { return time.Duration(r.Seconds * float64(time.Second)) }

// RunningAt is a Running with its worker.
type RunningAt struct {
	Running
	Host string
	PID  int
}

// Instructions are the answer to a heartbeat.
type Instructions struct {
	Stop      bool
	Recover   bool     // a dead worker has left claims
	Reconcile bool     // the database may no longer show what this worker holds
	Paused    []string // the names of its transports that are paused
}

// Membership is a worker's place in the fleet of one database. Its claims are noted there, and paused queues give it nothing.
type Membership interface {
	// Has reports whether this is the database in which a transport's workers are known.
	Has(*config.Transport) bool
	Beat(ctx context.Context, heartbeat Heartbeat) (Instructions, error)
	// Tell follows a Beat that has succeeded. If it fails, the next Tell makes up for that.
	Tell(ctx context.Context, status WorkerStatus)
	// Recover releases the claims of dead workers, and says how many. It may run beside Beat.
	Recover(ctx context.Context) (int, error)
	// Reconcile brings the database into line with what the worker holds, and says how many claims it has released. It first calls
	// confirmClaims, which must return only when no ordered message runs without its claim. It may run beside Beat.
	Reconcile(ctx context.Context, confirmClaims func()) (int, error)
	// Leave ends the membership. Unless the worker holds nothing, its claims are left to be recovered.
	Leave(ctx context.Context)
}

// Consumers is who consumes a transport.
type Consumers struct {
	Workers  int // the live msgctl workers
	Breakers int // how many of them have the transport's breaker open
	Paused   bool
	// These describe a pause. It may have neither a reason nor an end.
	PauseReason string
	PausedUntil time.Time
}
