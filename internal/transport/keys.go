package transport

import (
	"context"
	"time"
)

// Intake is how a worker takes the messages of one transport.
type Intake struct {
	Receiver Receiver
	Index    Index   // nil unless its messages are claimed by key
	Limiter  Limiter // nil unless it has limits
	Entries  History // nil unless its messages may have entries
	Home     Home
}

// Home is the database in which a transport's workers are known.
type Home interface {
	// CheckFleet reports why a worker could not take part.
	CheckFleet(ctx context.Context) error
	// Probe reports why the server is unwell just now.
	Probe(ctx context.Context) error
}

// Index knows the keys of a queue's messages.
type Index interface {
	// Update reads some of what has changed in the queue. It reports whether a message
	// may have become claimable, and whether there is more to read at once. It may run beside any other call.
	Update(ctx context.Context) (changed, more bool, err error)
}

// Limiter keeps all the workers of a transport within its limits.
type Limiter interface {
	Check(ctx context.Context) error
	// Claim takes only as many messages as the limits allow, each with a Permit. A permit counts until it is done, or its worker is dead.
	Claim(ctx context.Context, from Holder, limit Limit) (Batch, error)
	// Admit gives a permit for a message that was claimed elsewhere. If the limits allow none, it says how long to wait.
	Admit(ctx context.Context, key string) (permit int64, wait time.Duration, err error)
	// Lender returns one that lends only as many messages as the limits allow, and counts each as a start.
	Lender(from Lender) Lender
	// Report says what has become of permits. It can be repeated.
	Report(ctx context.Context, permits []Permit) error
}

// Permit is a message's share of the limits.
type Permit struct {
	ID        int64
	Key       string
	StartedAt time.Time // zero if the message has not started
	Done      bool
}

// OrderedSender is a Sender that keeps the order itself, faster than SendInOrder can by sending one message at a time.
type OrderedSender interface {
	SendInOrder(ctx context.Context, messages []Outgoing) (stored int, err error)
}

// SendInOrder stores no message after one that has failed. It returns how many are stored, counting from the first.
func SendInOrder(ctx context.Context, to Sender, messages []Outgoing) (stored int, err error) {
	if ordered, ok := to.(OrderedSender); ok {
		return ordered.SendInOrder(ctx, messages)
	}
	for i := range messages {
		if err := to.Send(ctx, messages[i:i+1]); err != nil {
			return i, err
		}
	}
	return len(messages), nil
}

// Held counts the keys that a failure holds, and the messages that wait behind them.
type Held struct{ Keys, Messages int64 }

// Obstacle is what keeps the messages of a key from starting.
type Obstacle struct {
	Failure string // the id of the failed message that holds the key
	First   string // the id of the message that is first in an ordered line
	AtLimit bool
}
