package amqp

import (
	"context"
	"errors"
	"slices"
	"time"

	rabbit "github.com/rabbitmq/amqp091-go"

	"msgctl/internal/transport"
)

// claimTime ends a batch, since a message may take a round trip of its own.
const claimTime = 50 * time.Millisecond

// Lease implements transport.Holder. A claim lasts as long as its channel.
func (d *Driver) Lease() time.Duration { return time.Hour }

// Claim implements transport.Holder. The queues take turns, as in Symfony.
func (d *Driver) Claim(ctx context.Context, limit transport.Limit) (transport.Batch, error) {
	return d.claim(ctx, limit, nil)
}

// claim is Claim. If only is set, it reads from no other channel, and fails if that channel has closed.
func (d *Driver) claim(ctx context.Context, limit transport.Limit, only *channel) (transport.Batch, error) {
	r := &reading{Driver: d, limit: limit}
	err := d.in.do(ctx, 0, func(ch *channel) error {
		if only != nil && ch != only {
			return rabbit.ErrClosed
		}
		r.channel, r.until = ch, time.Now().Add(claimTime)
		d.largest -= d.largest / 8
		queues := d.settings.Consumed
		for empty := 0; empty < len(queues) && r.wantsMore(); empty++ {
			d.next = (d.next + 1) % len(queues)
			found, err := r.readFrom(queues[d.next], limit.Count/len(queues))
			if err != nil {
				return err
			} else if found {
				empty = -1
			}
		}
		return nil
	})
	if err != nil { // the channel is gone, and the broker has taken them back
		return transport.Batch{}, err
	}
	d.idle.Store(len(r.messages) == 0)
	return transport.Batch{Messages: r.messages}, nil
}

// reading is one claim. Its limit is what is left of the claim's.
type reading struct {
	*Driver
	channel  *channel
	limit    transport.Limit
	until    time.Time
	messages []*transport.Message
}

func (r *reading) wantsMore() bool {
	return r.limit.Count > 0 && r.limit.Bytes > 0 && (len(r.messages) == 0 || time.Now().Before(r.until))
}

// readFrom gets one message, and learns how many more the queue has. If those are many, it prefetches up to share of them.
func (r *reading) readFrom(queue string, share int) (found bool, err error) {
	take := func(d *rabbit.Delivery) bool {
		r.channel.noteDelivery(d.DeliveryTag)
		m := received(r.channel, queue, d)
		r.messages, r.largest = append(r.messages, m), max(r.largest, m.Size)
		r.limit.Count--
		r.limit.Bytes -= m.Size
		return r.limit.Bytes > 0
	}
	first, found, err := r.channel.Get(queue, false)
	if !found {
		return false, err
	}
	take(&first)
	count := min(int(first.MessageCount), share, r.limit.Count, r.limit.Bytes/max(r.largest, 1), maxPrefetch)
	if count < shortestPrefetch || !r.mayConsume(r.channel, queue) {
		return true, nil
	}
	return true, r.channel.prefetch(queue, count, take)
}

func receiptOf(m *transport.Message) *receipt { return m.Receipt.(*receipt) }

func isLost(m *transport.Message) bool {
	return receiptOf(m).settled || receiptOf(m).channel.IsClosed()
}

// Refresh implements transport.Holder.
func (d *Driver) Refresh(_ context.Context, messages []*transport.Message) ([]*transport.Message, error) {
	return slices.DeleteFunc(slices.Clone(messages), func(m *transport.Message) bool { return !isLost(m) }), nil
}

// Release implements transport.Holder. A requeue would count toward a quorum queue's
// delivery limit, and flag the message as redelivered, which Symfony takes for a failed attempt.
func (d *Driver) Release(context.Context, []*transport.Message, time.Duration) ([]*transport.Message, error) {
	return nil, errors.ErrUnsupported
}

// Delete implements transport.Holder.
func (d *Driver) Delete(ctx context.Context, messages []*transport.Message) ([]*transport.Message, error) {
	lost, _ := d.Refresh(ctx, messages)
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
	err := d.in.do(ctx, 0, func(ch *channel) error {
		ch.socket.gathering.Store(true)
		defer ch.socket.flush()
		defer ch.socket.gathering.Store(false)
		return ch.settle(todo)
	})
	if err != nil {
		return nil, err
	}
	for _, m := range messages {
		receiptOf(m).settled = true
	}
	return lost, nil
}
