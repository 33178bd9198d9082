package broker

import (
	"context"

	"msgctl/internal/transport"
)

// sender writes to a broker. A message that the broker cannot safely delay waits in PostgreSQL instead.
type sender struct {
	broker  transport.Sender
	waiting *Waiting // may be nil
}

func (t *Transport) sender() sender { return sender{t.Driver, t.Waiting} }

// Durable returns a sender for messages that have no other copy. It refuses a broker that could forget them.
func (t *Transport) Durable() transport.Sender { return sender{t.Driver.Durable(), t.Waiting} }

// Send implements transport.Sender.
func (t *Transport) Send(ctx context.Context, messages []transport.Outgoing) error {
	return t.sender().Send(ctx, messages)
}

// SendInOrder implements transport.OrderedSender.
func (t *Transport) SendInOrder(ctx context.Context, messages []transport.Outgoing) (int, error) {
	return t.sender().SendInOrder(ctx, messages)
}

func (s sender) CheckSend(ctx context.Context) error { return s.broker.CheckSend(ctx) }

func (s sender) Send(ctx context.Context, messages []transport.Outgoing) error {
	return s.sendOrWait(ctx, messages, func(error) bool { return false })
}

// SendInOrder is for forwards, which have no delay.
func (s sender) SendInOrder(ctx context.Context, messages []transport.Outgoing) (int, error) {
	return transport.SendInOrder(ctx, s.broker, messages)
}

// sendOrWait is Send, except that a message which the broker does not
// take also waits in PostgreSQL, if fallBack returns true for the error.
func (s sender) sendOrWait(ctx context.Context, messages []transport.Outgoing, fallBack func(error) bool) error {
	if s.waiting == nil {
		return s.broker.Send(ctx, messages)
	}
	var direct, waiting []int
	waits := s.waiting.takes(ctx)
	for i, m := range messages {
		if waits(m) {
			waiting = append(waiting, i)
		} else {
			direct = append(direct, i)
		}
	}

	results := make([]error, len(messages))
	if len(direct) > 0 {
		err := s.broker.Send(ctx, pick(messages, direct))
		for n, i := range direct {
			if transport.Stored(err, n) {
				continue
			}
			results[i] = err
			if fallBack(err) {
				waiting = append(waiting, i)
			}
		}
	}
	if len(waiting) > 0 {
		err := s.waiting.store(ctx, pick(messages, waiting))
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
