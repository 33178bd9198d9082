package beanstalkd

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/beanstalkd/go-beanstalk"

	"msgctl/internal/envelope"
	"msgctl/internal/transport"
	"msgctl/internal/transport/broker"
)

const (
	defaultPriority = 1024 // Pheanstalk's; lower goes first
	// claimTime ends a batch, since each job is two round trips.
	claimTime = 50 * time.Millisecond
)

// receipt is a reservation, which only its connection holds.
type receipt struct {
	broker.Anonymous
	conn *connection
	id   uint64
}

func priority(hints *envelope.Hints) uint32 {
	return uint32(max(0, min(*cmp.Or(hints.Priority, new(int64(defaultPriority))), math.MaxUint32)))
}

func wholeSeconds(d time.Duration) time.Duration {
	return time.Duration(broker.Seconds(d)) * time.Second
}

// Send implements transport.Sender.
func (d *Driver) Send(ctx context.Context, messages []transport.Outgoing) error {
	return d.send(ctx, messages, func(*connection) error { return nil })
}

// send is Send, on a connection that has passed a check.
func (d *Driver) send(ctx context.Context, messages []transport.Outgoing, check func(*connection) error) error {
	var results []error
	err := d.do(ctx, &d.out, func(c *connection) error {
		if err := check(c); err != nil {
			return err
		}
		for _, m := range messages {
			hints := cmp.Or(m.Hints, &envelope.Hints{})
			packet, err := broker.Pack(m.Encoded)
			c.extend()
			if err == nil {
				_, err = beanstalk.NewTube(c.Conn, cmp.Or(hints.Queue, d.settings.Tube)).
					Put([]byte(packet), priority(hints), wholeSeconds(m.Delay), d.settings.TTR)
			}
			switch {
			case errors.Is(err, beanstalk.ErrJobTooBig):
				err = broker.Refused("the job has %d bytes, past the limit of %s: start that with a higher -z", len(packet), d.server())
			case errors.As(err, new(beanstalk.NameError)):
				err = broker.Refused("%.100q is not the name of a tube: correct its BeanstalkdTubeStamp", hints.Queue)
			case err != nil && !errors.Is(err, transport.ErrRefused): // also when it is draining, or out of memory
				return err
			}
			results = append(results, err)
		}
		return nil
	})
	return broker.Outcome(append(results, slices.Repeat([]error{err}, len(messages)-len(results))...))
}

// Lease implements transport.Holder.
func (d *Driver) Lease() time.Duration { return time.Duration(d.lease.Load()) }

// Claim implements transport.Holder.
func (d *Driver) Claim(ctx context.Context, limit transport.Limit) (batch transport.Batch, err error) {
	err = d.do(ctx, &d.in, func(c *connection) error {
		for start := time.Now(); len(batch.Messages) < limit.Count && limit.Bytes > 0 &&
			(len(batch.Messages) == 0 || time.Since(start) < claimTime); {
			id, body, err := beanstalk.NewTubeSet(c.Conn, d.settings.Tube).Reserve(0)
			if errors.Is(err, beanstalk.ErrDeadline) { // the server gives no job while one of ours is about to expire
				batch.Unsure, batch.NextDue = true, claimTime
			}
			if batch.Unsure || errors.Is(err, beanstalk.ErrTimeout) {
				return nil
			}
			var stats map[string]string
			if err == nil {
				stats, err = c.StatsJob(id)
			}
			if err != nil {
				return err
			}
			m := broker.Unpack(strconv.FormatUint(id, 10), string(body), &receipt{conn: c, id: id})
			m.Hints.Priority = new(number(stats, "pri"))
			m.Via = &transport.Via{Kind: "beanstalkd", ID: m.ID, Queue: stats["tube"], Properties: map[string]any{"priority": *m.Hints.Priority}}
			d.lease.Store(min(d.lease.Load(), max(number(stats, "ttr"), 1)*int64(time.Second)))
			batch.Messages, limit.Bytes = append(batch.Messages, m), limit.Bytes-m.Size
		}
		return nil
	})
	if err != nil { // the server has taken them back
		return transport.Batch{}, err
	}
	d.idle.Store(len(batch.Messages) == 0)
	return batch, nil
}

// Refresh implements transport.Holder.
func (d *Driver) Refresh(ctx context.Context, messages []*transport.Message) ([]*transport.Message, error) {
	return d.each(ctx, messages, func(_ *transport.Message, r *receipt) error { return r.conn.Touch(r.id) })
}

// Release implements transport.Holder.
func (d *Driver) Release(ctx context.Context, messages []*transport.Message, delay time.Duration) ([]*transport.Message, error) {
	return d.each(ctx, messages, func(m *transport.Message, r *receipt) error {
		return r.conn.Release(r.id, priority(m.Hints), wholeSeconds(delay))
	})
}

// Delete implements transport.Holder. Without the touch, it would also delete a job that another worker has since released.
func (d *Driver) Delete(ctx context.Context, messages []*transport.Message) ([]*transport.Message, error) {
	return d.each(ctx, messages, func(_ *transport.Message, r *receipt) error {
		if err := r.conn.Touch(r.id); err != nil {
			return err
		}
		return r.conn.Delete(r.id)
	})
}

// each acts on the jobs that are still reserved, and returns the others.
func (d *Driver) each(
	ctx context.Context, messages []*transport.Message, act func(*transport.Message, *receipt) error,
) (lost []*transport.Message, err error) {
	cutOff := func(m *transport.Message) bool { return m.Receipt.(*receipt).conn.closed.Load() }
	if !slices.ContainsFunc(messages, func(m *transport.Message) bool { return !cutOff(m) }) {
		return messages, nil
	}
	err = d.do(ctx, &d.in, func(c *connection) error {
		for _, m := range messages {
			c.extend()
			if cutOff(m) {
				lost = append(lost, m)
			} else if err := act(m, m.Receipt.(*receipt)); errors.Is(err, beanstalk.ErrNotFound) {
				lost = append(lost, m)
			} else if err != nil {
				return err
			}
		}
		return nil
	})
	return lost, err
}
