package broker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"msgctl/internal/envelope"
	"msgctl/internal/transport"
)

// Waiting is where a transport's messages wait in PostgreSQL. Nothing confirms the step by which RabbitMQ passes
// a delayed message on, and it drops one that has no route or no room by then. SQS cannot delay a message for long.
type Waiting struct {
	Transport string // the name of the transport that the messages go back to
	Queue     WaitingQueue
	// Aside takes a message that the broker refuses when it is due.
	Aside transport.Sender
	// SafeDelay is the longest delay that can be left to the broker.
	SafeDelay time.Duration
	// HasWorker is set for a broker to which Symfony cannot send a longer delay either. A new
	// message then waits only if a msgctl worker is alive to send it on, and is otherwise refused.
	HasWorker func(context.Context) bool

	idle atomic.Bool // the last look found nothing due
	used atomic.Bool // this process has stored a message
}

// WaitingQueue is a queue whose due messages can be read without claiming them.
type WaitingQueue interface {
	transport.Transport
	Due(ctx context.Context, after *transport.Message, limit transport.Limit) ([]*transport.Message, error)
}

// WasUsed reports whether this process has left a message waiting.
func (w *Waiting) WasUsed() bool { return w != nil && w.used.Load() }

// takes returns a test of whether a message is to wait here. It asks for a worker at most once.
func (w *Waiting) takes(ctx context.Context) func(transport.Outgoing) bool {
	takesNew := sync.OnceValue(func() bool { return w.HasWorker == nil || w.HasWorker(ctx) })
	return func(m transport.Outgoing) bool {
		return m.Delay > w.SafeDelay && (m.Hints != nil && m.Hints.Again || takesNew())
	}
}

func (w *Waiting) store(ctx context.Context, messages []transport.Outgoing) error {
	write := func(ascii bool) error {
		rows := make([]transport.Outgoing, len(messages))
		for i, m := range messages {
			rows[i] = transport.Outgoing{Encoded: envelope.ToWaiting(m.Encoded, cmp.Or(m.Hints, &envelope.Hints{}), ascii), Delay: m.Delay}
		}
		return w.Queue.Send(ctx, rows)
	}
	err := write(false)
	if errors.Is(err, transport.ErrUnstorable) {
		err = write(true)
	}
	if err == nil {
		w.used.Store(true)
	}
	if slices.ContainsFunc(messages, func(m transport.Outgoing) bool { return m.Delay == 0 }) {
		w.idle.Store(false)
	}
	return err
}
