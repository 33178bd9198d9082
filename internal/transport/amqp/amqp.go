// Package amqp is Symfony's AMQP transport, on RabbitMQ.
//
// It keeps no consumer open. A standing prefetch would get ahead of higher priorities and
// limits, and come back flagged as redelivered, which Symfony's workers count as a failed attempt.
package amqp

import (
	"context"
	"fmt"
	"sync/atomic"

	rabbit "github.com/rabbitmq/amqp091-go"

	"msgctl/internal/config"
	"msgctl/internal/transport"
	"msgctl/internal/transport/broker"
)

// Driver implements broker.Driver.
type Driver struct {
	settings *config.AMQP
	// A broker that is short of memory stops reading from a connection that
	// publishes, and acknowledgements must still get through.
	in, out *link
	logins  *transport.Logins
	idle    atomic.Bool
	nacked  atomic.Bool // in the last pipeline
	next    int         // the queue to read first
	// largest is the size of the largest of the recent messages. Like next, it belongs to whoever has the turn on in.
	largest int
}

// Open returns a driver, which connects on first use.
func Open(settings *config.AMQP) *Driver {
	logins := &transport.Logins{}
	return &Driver{settings: settings, logins: logins, in: newLink(settings, logins, false), out: newLink(settings, logins, true)}
}

// Rejection implements broker.Driver.
func (d *Driver) Rejection() error { return d.logins.Rejection() }

// Close implements broker.Driver.
func (d *Driver) Close() {
	d.in.close()
	d.out.close()
}

// Watch implements broker.Driver.
func (d *Driver) Watch(ctx context.Context, wake func()) { broker.Poll(ctx, d, d.idle.Load, wake) }

// Setup implements broker.Driver, with the declarations of Symfony's Connection::setup.
func (d *Driver) Setup(ctx context.Context) error {
	return d.in.do(ctx, 0, func(ch *channel) error {
		x := d.settings.Exchange
		if x.Name != "" {
			declare := ch.ExchangeDeclare
			if x.Flags&config.AMQPPassive != 0 {
				declare = ch.ExchangeDeclarePassive
			}
			if err := declare(x.Name, x.Type, x.Flags&config.AMQPDurable != 0, x.Flags&config.AMQPAutoDelete != 0,
				x.Flags&config.AMQPInternal != 0, false, table(x.Arguments)); err != nil {
				return err
			}
			for _, b := range x.Bindings {
				if err := ch.ExchangeBind(x.Name, b.Key, b.Source, false, table(b.Arguments)); err != nil {
					return err
				}
			}
		}
		for _, q := range d.settings.Queues {
			declare := ch.QueueDeclare
			if q.Flags&config.AMQPPassive != 0 {
				declare = ch.QueueDeclarePassive
			}
			if _, err := declare(q.Name, q.Flags&config.AMQPDurable != 0, q.Flags&config.AMQPAutoDelete != 0,
				q.Flags&config.AMQPExclusive != 0, false, table(q.Arguments)); err != nil {
				return err
			}
			for _, b := range q.Bindings {
				if err := ch.QueueBind(q.Name, b.Key, b.Source, false, table(b.Arguments)); err != nil {
					return err
				}
			}
		}
		return ch.ExchangeDeclare(d.settings.DelayExchange, rabbit.ExchangeDirect, true, false, false, false, nil)
	})
}

// Durable implements broker.Driver. AMQP cannot ask how a queue was declared, so this goes by the transport's options.
func (d *Driver) Durable() transport.Sender {
	for _, q := range d.settings.Queues {
		switch {
		case q.IsTransient():
			problem := fmt.Sprintf("the queue %q is transient by its flags (%d), so a restart of RabbitMQ would lose messages", q.Name, q.Flags)
			return refusal{broker.NotDurable(problem, "declare it with flags: 2 (AMQP_DURABLE)")}
		case q.Expires():
			problem := fmt.Sprintf("the queue %q has x-expires, so RabbitMQ would delete it with its messages while no worker runs", q.Name)
			return refusal{broker.NotDurable(problem, "declare it without that argument")}
		}
	}
	return d
}

// refusal is a sender that takes nothing.
type refusal struct{ err error }

func (r refusal) CheckSend(context.Context) error                  { return r.err }
func (r refusal) Send(context.Context, []transport.Outgoing) error { return r.err }

// CheckSend implements transport.Sender.
func (d *Driver) CheckSend(ctx context.Context) error {
	for _, q := range d.settings.Queues {
		if q.Drops() && q.Arguments["x-max-length-bytes"] != nil && q.Arguments["x-overflow"] != "reject-publish" {
			return broker.Problem("the queue %q would drop its oldest messages at x-max-length-bytes: give it \"x-overflow: reject-publish\"",
				q.Name)
		}
	}
	return d.out.do(ctx, 0, func(ch *channel) error {
		if x := d.settings.Exchange; x.Name != "" {
			return ch.ExchangeDeclarePassive(x.Name, x.Type, false, false, false, false, nil)
		}
		return nil
	})
}

// CheckReceive implements transport.Holder.
func (d *Driver) CheckReceive(ctx context.Context) error {
	_, err := d.CountReady(ctx, 1)
	return err
}

func (ch *channel) count(queue string) (int, error) {
	q, err := ch.QueueDeclarePassive(queue, false, false, false, false, nil)
	return q.Messages, err
}

// CountReady implements transport.Holder.
func (d *Driver) CountReady(ctx context.Context, limit int) (int, error) {
	b, err := d.Backlog(ctx)
	return int(min(b.Ready, int64(limit))), err
}

// Backlog implements broker.Driver. AMQP tells nothing but the ready messages.
func (d *Driver) Backlog(ctx context.Context) (transport.Backlog, error) {
	var ready atomic.Int64
	err := d.in.do(ctx, 0, func(ch *channel) error {
		for _, name := range d.settings.Consumed {
			n, err := ch.count(name)
			ready.Add(int64(n))
			if err != nil {
				return err
			}
		}
		return nil
	})
	const unknown = transport.Unknown
	return transport.Backlog{Ready: ready.Load(), Delayed: unknown, InFlight: unknown, Expired: unknown, OldestAge: unknown}, err
}
