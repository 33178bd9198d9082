package broker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"msgctl/internal/envelope"
	"msgctl/internal/transport"
)

// Waiting is where a transport's messages wait in PostgreSQL. RabbitMQ drops a delayed message if its
// delay queue expires or its queue is full, and SQS cannot delay one for long.
type Waiting struct {
	Transport string // the name of the transport that the messages go back to
	Queue     WaitingQueue
	// Aside takes a message that the broker refuses when it is due.
	Aside transport.Sender
	// SafeDelay is the longest delay that can be left to the broker.
	SafeDelay time.Duration
	// HasWorker reports whether a msgctl worker is alive that would send a message back.
	HasWorker func(context.Context) bool

	idle atomic.Bool // the last look found nothing due
}

// WaitingQueue is a queue whose due messages can be read without claiming them.
type WaitingQueue interface {
	transport.Transport
	Due(ctx context.Context, after *transport.Message, limit transport.Limit) ([]*transport.Message, error)
}

// Send implements transport.Sender. A delayed message waits in PostgreSQL. The exception is a new message when no msgctl
// worker is alive to send it back. That goes to the broker, because the transport may have only Symfony's workers.
func (t *Transport) Send(ctx context.Context, messages []transport.Outgoing) error {
	return t.sendOrWait(ctx, messages, func(error) bool { return false })
}

// sendOrWait is Send, except that a message which the broker does not
// take also waits in PostgreSQL, if fallBack returns true for the error.
func (t *Transport) sendOrWait(ctx context.Context, messages []transport.Outgoing, fallBack func(error) bool) error {
	w := t.Waiting
	if w == nil {
		return t.Driver.Send(ctx, messages)
	}
	delayed := func(m transport.Outgoing) bool { return m.Delay > w.SafeDelay }
	again := func(m transport.Outgoing) bool { return m.Hints != nil && m.Hints.Again }
	hasWorker := slices.ContainsFunc(messages, func(m transport.Outgoing) bool { return delayed(m) && !again(m) }) && w.HasWorker(ctx)
	var direct, waiting []int
	for i, m := range messages {
		if delayed(m) && (again(m) || hasWorker) {
			waiting = append(waiting, i)
		} else {
			direct = append(direct, i)
		}
	}
	results := make([]error, len(messages))
	if len(direct) > 0 {
		err := t.Driver.Send(ctx, pick(messages, direct))
		for n, i := range direct {
			if transport.Stored(err, n) {
				continue
			} else if results[i] = err; fallBack(err) {
				waiting = append(waiting, i)
			}
		}
	}
	if len(waiting) > 0 {
		err := w.store(ctx, pick(messages, waiting))
		for _, i := range waiting {
			results[i] = err
		}
	}
	return Outcome(results)
}

func pick[T any](items []T, indexes []int) []T {
	picked := make([]T, len(indexes))
	for n, i := range indexes {
		picked[n] = items[i]
	}
	return picked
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
	if slices.ContainsFunc(messages, func(m transport.Outgoing) bool { return m.Delay == 0 }) {
		w.idle.Store(false)
	}
	return err
}
