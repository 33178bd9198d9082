// Package memqueue is a transport in memory, for tests of the logic above the real ones.
package memqueue

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"time"

	"msgctl/internal/envelope"
	"msgctl/internal/transport"
	"msgctl/internal/transport/broker"
)

// Queue implements broker.Driver.
type Queue struct {
	// Before, if set, runs ahead of each call. It gets "claim", "refresh", "release" or "delete", or
	// "send" and the body of each message in turn. It may wait, and its error is that of the call or the message.
	Before func(ctx context.Context, call, body string) error

	mu   sync.Mutex
	rows []*row
	last int
}

type row struct {
	envelope.Encoded
	id     string
	dueAt  time.Time
	holder *transport.Message
}

// Transport returns the queue as the commands see a broker.
func (q *Queue) Transport() *broker.Transport { return &broker.Transport{Driver: q} }

// Bodies lists what is stored.
func (q *Queue) Bodies() (bodies []string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, r := range q.rows {
		bodies = append(bodies, r.Body)
	}
	return bodies
}

func (q *Queue) before(ctx context.Context, call, body string) error {
	if q.Before == nil {
		return nil
	}
	return q.Before(ctx, call, body)
}

// Send implements transport.Sender.
func (q *Queue) Send(ctx context.Context, messages []transport.Outgoing) error {
	results := make([]error, len(messages))
	for i, m := range messages {
		results[i] = q.before(ctx, "send", m.Body)
		if results[i] == nil {
			q.mu.Lock()
			q.last++
			q.rows = append(q.rows, &row{Encoded: m.Encoded, id: strconv.Itoa(q.last), dueAt: time.Now().Add(m.Delay)})
			q.mu.Unlock()
		}
	}
	return broker.Outcome(results)
}

// Claim implements transport.Holder.
func (q *Queue) Claim(ctx context.Context, limit transport.Limit) (batch transport.Batch, err error) {
	if err := q.before(ctx, "claim", ""); err != nil {
		return batch, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, r := range q.rows {
		if r.holder == nil && !r.dueAt.After(time.Now()) && len(batch.Messages) < limit.Count {
			r.holder = &transport.Message{ID: r.id, Encoded: r.Encoded, Receipt: broker.Anonymous{}}
			batch.Messages = append(batch.Messages, r.holder)
		}
	}
	return batch, nil
}

func (q *Queue) each(
	ctx context.Context, call string, messages []*transport.Message, act func(index int),
) (lost []*transport.Message, err error) {
	if err := q.before(ctx, call, ""); err != nil {
		return nil, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, m := range messages {
		if i := slices.IndexFunc(q.rows, func(r *row) bool { return r.holder == m }); i < 0 {
			lost = append(lost, m)
		} else {
			act(i)
		}
	}
	return lost, nil
}

// Refresh implements transport.Holder.
func (q *Queue) Refresh(ctx context.Context, messages []*transport.Message) ([]*transport.Message, error) {
	return q.each(ctx, "refresh", messages, func(int) {})
}

// Release implements transport.Holder.
func (q *Queue) Release(ctx context.Context, messages []*transport.Message, delay time.Duration) ([]*transport.Message, error) {
	return q.each(ctx, "release", messages, func(i int) { q.rows[i].holder, q.rows[i].dueAt = nil, time.Now().Add(delay) })
}

// Delete implements transport.Holder.
func (q *Queue) Delete(ctx context.Context, messages []*transport.Message) ([]*transport.Message, error) {
	return q.each(ctx, "delete", messages, func(i int) { q.rows = slices.Delete(q.rows, i, i+1) })
}

// Backlog implements broker.Driver.
func (q *Queue) Backlog(context.Context) (b transport.Backlog, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, r := range q.rows {
		switch {
		case r.holder != nil:
			b.InFlight++
		case r.dueAt.After(time.Now()):
			b.Delayed++
		default:
			b.Ready++
		}
	}
	return b, nil
}

// CountReady implements transport.Holder.
func (q *Queue) CountReady(ctx context.Context, limit int) (int, error) {
	b, err := q.Backlog(ctx)
	return min(int(b.Ready), limit), err
}

// Lease implements transport.Holder.
func (*Queue) Lease() time.Duration { return time.Minute }

// CheckSend implements transport.Sender.
func (*Queue) CheckSend(context.Context) error { return nil }

// CheckReceive implements transport.Holder.
func (*Queue) CheckReceive(context.Context) error { return nil }

// Setup implements broker.Driver.
func (*Queue) Setup(context.Context) error { return nil }

// Watch implements broker.Driver.
func (*Queue) Watch(context.Context, func()) {}

// Close implements broker.Driver.
func (*Queue) Close() {}

// Durable implements broker.Driver.
func (q *Queue) Durable() transport.Sender { return q }

// Rejection implements broker.Driver.
func (*Queue) Rejection() error { return nil }
