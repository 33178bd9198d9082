package amqp

import (
	"context"
	"errors"
	"slices"
	"time"

	rabbit "github.com/rabbitmq/amqp091-go"

	"msgctl/internal/transport"
)

// claimTime ends a batch, since each message is a round trip.
const claimTime = 50 * time.Millisecond

// Lease implements transport.Holder. A claim lasts as long as its channel.
func (w *Driver) Lease() time.Duration { return time.Hour }

// Claim implements transport.Holder. The queues take turns, as in Symfony.
func (w *Driver) Claim(ctx context.Context, limit transport.Limit) (transport.Batch, error) {
	return w.claim(ctx, limit, nil)
}

// claim is Claim. If only is set, it reads from no other channel, and fails if that channel has closed.
func (w *Driver) claim(ctx context.Context, limit transport.Limit, only *channel) (transport.Batch, error) {
	var messages []*transport.Message
	err := w.in.do(ctx, 0, func(ch *channel) error {
		if only != nil && ch != only {
			return rabbit.ErrClosed
		}
		queues, start := w.settings.Consumed, time.Now()
		for empty := 0; empty < len(queues) && len(messages) < limit.Count && limit.Bytes > 0; {
			w.next = (w.next + 1) % len(queues)
			d, found, err := ch.Get(queues[w.next], false)
			empty++
			if err != nil {
				return err
			} else if !found {
				continue
			}
			m := received(ch, queues[w.next], &d)
			empty, messages, limit.Bytes = 0, append(messages, m), limit.Bytes-m.Size
			if time.Since(start) > claimTime {
				break
			}
		}
		return nil
	})
	if err != nil { // the channel is gone, and the broker has taken them back
		return transport.Batch{}, err
	}
	w.idle.Store(len(messages) == 0)
	return transport.Batch{Messages: messages}, nil
}

func receiptOf(m *transport.Message) *receipt { return m.Receipt.(*receipt) }

func isLost(m *transport.Message) bool {
	return receiptOf(m).settled || receiptOf(m).channel.IsClosed()
}

// Refresh implements transport.Holder.
func (w *Driver) Refresh(_ context.Context, messages []*transport.Message) ([]*transport.Message, error) {
	return slices.DeleteFunc(slices.Clone(messages), func(m *transport.Message) bool { return !isLost(m) }), nil
}

// Release implements transport.Holder. A requeue would count toward a quorum queue's
// delivery limit, and flag the message as redelivered, which Symfony takes for a failed attempt.
func (w *Driver) Release(context.Context, []*transport.Message, time.Duration) ([]*transport.Message, error) {
	return nil, errors.ErrUnsupported
}

// Delete implements transport.Holder.
func (w *Driver) Delete(ctx context.Context, messages []*transport.Message) ([]*transport.Message, error) {
	lost, _ := w.Refresh(ctx, messages)
	if len(lost) == len(messages) {
		return lost, nil
	}
	var todo []receipt // the function may outlast this call
	for _, m := range messages {
		if !slices.Contains(lost, m) {
			receiptOf(m).rejected = m.Rejected
			todo = append(todo, *receiptOf(m))
		}
	}
	err := w.in.do(ctx, 0, func(*channel) error {
		for _, r := range todo {
			settle := r.channel.Ack
			if r.rejected { // as Symfony does, so that the queue's dead-letter exchange gets it
				settle = r.channel.Reject
			}
			if err := settle(r.tag, false); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for _, m := range messages {
		receiptOf(m).settled = true
	}
	return lost, nil
}
