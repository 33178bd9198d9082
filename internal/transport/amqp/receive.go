package amqp

import (
	"context"
	"slices"
	"time"

	"msgctl/internal/transport"
)

// claimTime ends a batch, since each message is a round trip.
const claimTime = 50 * time.Millisecond

// maxSitting stays well within the broker's consumer_timeout.
const maxSitting = 10 * time.Minute

// Lease implements transport.Holder. A claim lasts as long as its channel.
func (w *Wire) Lease() time.Duration { return time.Hour }

// Claim implements transport.Holder. The queues take turns, as in Symfony.
func (w *Wire) Claim(ctx context.Context, limit transport.Limit) (transport.Batch, error) {
	var messages []*transport.Message
	err := w.in.do(ctx, 0, func(ch *channel) error {
		queues, start := w.settings.Consumed, time.Now()
		for empty := 0; empty < len(queues) && len(messages) < limit.Count && limit.Bytes > 0; {
			w.next = (w.next + 1) % len(queues)
			d, found, err := ch.Get(queues[w.next], false)
			if empty++; err != nil {
				return err
			} else if !found {
				continue
			}
			m := received(ch, queues[w.next], &d)
			if empty, messages, limit.Bytes = 0, append(messages, m), limit.Bytes-m.Size; time.Since(start) > claimTime {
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
func (w *Wire) Refresh(_ context.Context, messages []*transport.Message) ([]*transport.Message, error) {
	return slices.DeleteFunc(slices.Clone(messages), func(m *transport.Message) bool { return !isLost(m) }), nil
}

// Delete implements transport.Holder.
func (w *Wire) Delete(ctx context.Context, messages []*transport.Message) ([]*transport.Message, error) {
	return w.settle(ctx, messages, 0, func(int) bool { return true })
}

// Release implements transport.Holder. It sends each message again, so that it is
// not flagged as redelivered. Where that fails, we sit on it for the delay, and then have it requeued.
func (w *Wire) Release(ctx context.Context, messages []*transport.Message, delay time.Duration) ([]*transport.Message, error) {
	lost, _ := w.Refresh(ctx, messages)
	ours := slices.DeleteFunc(slices.Clone(messages), isLost)
	copies := make([]transport.Outgoing, len(ours))
	for i, m := range ours {
		copies[i] = transport.Outgoing{Encoded: m.Encoded, Delay: delay, Hints: m.Hints}
	}
	sendErr := w.Send(ctx, copies)
	more, err := w.settle(ctx, ours, min(delay, maxSitting), func(i int) bool { return transport.Stored(sendErr, i) })
	return append(lost, more...), err
}

// settle acknowledges messages, or else requeues them after a delay.
func (w *Wire) settle(ctx context.Context, messages []*transport.Message, delay time.Duration, acknowledge func(i int) bool) ([]*transport.Message, error) {
	lost, _ := w.Refresh(ctx, messages)
	if len(lost) == len(messages) {
		return lost, nil
	}
	var todo []receipt // the function may outlast this call
	var acks []bool
	for i, m := range messages {
		if !slices.Contains(lost, m) {
			todo, acks = append(todo, *receiptOf(m)), append(acks, acknowledge(i))
		}
	}
	err := w.in.do(ctx, 0, func(*channel) (err error) {
		for i, r := range todo {
			if acks[i] {
				err = r.channel.Ack(r.tag, false)
			} else if delay > 0 {
				time.AfterFunc(delay, func() { _ = r.channel.Nack(r.tag, false, true) }) // a closed channel has done the same
			} else {
				err = r.channel.Nack(r.tag, false, true)
			}
			if err != nil {
				break
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, m := range messages {
		receiptOf(m).settled = true
	}
	return lost, nil
}
