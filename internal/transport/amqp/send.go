package amqp

import (
	"context"
	"errors"
	"slices"
	"time"

	rabbit "github.com/rabbitmq/amqp091-go"

	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/transport"
	"msgctl/internal/transport/broker"
)

// address is where a message is published.
type address struct{ exchange, key string }

// Send implements transport.Sender. A message counts as stored only once it is confirmed, and was not returned.
func (d *Driver) Send(ctx context.Context, messages []transport.Outgoing) error {
	return d.send(ctx, messages, false)
}

// send is Send. With inOrder, a pipeline publishes nothing after a message that cannot be published.
func (d *Driver) send(ctx context.Context, messages []transport.Outgoing, inOrder bool) error {
	var results []error
	for len(results) < len(messages) {
		part, size := messages[len(results):min(len(messages), len(results)+maxPipeline)], 0
		if d.nacked.Load() {
			// After a nack we send one message at a time, because the exchange's other queues get a copy with each try.
			part = part[:1]
		}
		for _, m := range part {
			size += len(m.Body)
		}
		var own []error
		err := d.out.do(ctx, time.Duration(size)*time.Microsecond/4, func(ch *channel) error {
			own = (&pipeline{Driver: d, channel: ch, inOrder: inOrder, waiting: map[string]int{}}).run(part)
			return nil
		})
		if err == nil {
			results = append(results, own...)
			if d.nacked.Load() {
				err = d.full()
			}
		}
		if err != nil {
			return broker.Outcome(append(results, slices.Repeat([]error{err}, len(messages)-len(results))...))
		}
	}
	return broker.Outcome(results)
}

// pipeline is publishes that wait for their confirms together.
type pipeline struct {
	*Driver
	*channel
	inOrder bool
	waiting map[string]int // messages in each queue that has a limit, ours included
}

func (p *pipeline) run(messages []transport.Outgoing) []error {
	results := make([]error, len(messages))
	addresses, confirms := make([]address, len(messages)), make([]*rabbit.DeferredConfirmation, len(messages))
	for i, m := range messages {
		if p.inOrder && i > 0 && results[i-1] != nil {
			results[i] = results[i-1]
			continue
		}
		addresses[i], confirms[i], results[i] = p.publish(m)
	}
	p.socket.flush()
	for i, confirm := range confirms {
		if confirm != nil && !confirm.Wait() {
			results[i] = rabbit.ErrClosed
		}
	}
	// A return comes before its confirm, and carries no delivery tag. So all messages with the same address and body count as returned.
	type twin struct {
		address
		body string
	}
	returned := map[twin]bool{}
	for len(p.returns) > 0 {
		r := <-p.returns
		returned[twin{address{r.Exchange, r.RoutingKey}, string(r.Body)}] = true
	}
	unconfirmed := p.whyUnconfirmed()
	p.nacked.Store(!p.IsClosed() && slices.Contains(results, error(rabbit.ErrClosed)))
	for i, err := range results {
		switch at := addresses[i]; {
		case errors.Is(err, rabbit.ErrClosed):
			results[i] = unconfirmed
		case err == nil && returned[twin{at, messages[i].Body}]:
			results[i] = broker.Refused("the exchange %q has no queue for the routing key %q: bind one, or correct the key", at.exchange, at.key)
		default:
			results[i] = p.out.explain(err)
		}
	}
	return results
}

func (d *Driver) full() error {
	return broker.Unreachable("%s did not take a message, as when a queue is full: see that its consumers run", d.out.server())
}

func (p *pipeline) whyUnconfirmed() error {
	if !p.IsClosed() {
		return p.full()
	}
	switch cause := <-p.closing; {
	case cause == nil:
		return p.out.explain(rabbit.ErrClosed)
	case cause.Code == rabbit.PreconditionFailed: // such as its size, or its user_id
		return broker.Refused("%s: %s", p.out.server(), cause.Reason)
	default:
		return p.out.explain(cause)
	}
}

func (p *pipeline) publish(m transport.Outgoing) (at address, _ *rabbit.DeferredConfirmation, err error) {
	hints, s := m.Hints, p.settings
	if hints == nil {
		hints = &envelope.Hints{}
	}
	// A message that came from this transport goes straight back to its own queue, so that no other queue gets it twice.
	at = address{s.Exchange.Name, s.DefaultKey}
	switch {
	case hints.Again && hints.Queue != "":
		at = address{key: hints.Queue}
	case hints.Again && len(s.Queues) == 1:
		at = address{key: s.Queues[0].Name}
	case hints.RoutingKey != nil:
		at.key = *hints.RoutingKey
	}
	message, headerSize, err := publishing(m.Encoded, hints)
	switch {
	case err != nil:
		return at, nil, err
	case m.Delay > 0:
		return at, nil, broker.Refused("RabbitMQ can drop a delayed message, and there is no database for it to wait in: set DATABASE_URL")
	case len(at.key) > maxShort:
		return at, nil, broker.Refused("the routing key is past AMQP's limit of %d bytes: shorten it", maxShort)
	case p.frameSize > 0 && headerSize > p.frameSize-1024: // the broker would close the connection
		return at, nil, broker.Refused("its headers are past the broker's frame_max of %d bytes: "+
			"use PHP's serializer, which keeps stamps in the body", p.frameSize)
	}
	if err := p.checkRoom(at); err != nil {
		return at, nil, err
	}
	// The client cannot write a priority of 0, and a quorum queue takes a missing one for 4.
	if hints.Priority != nil && message.Priority == 0 && slices.ContainsFunc(s.Queues, config.AMQPEntity.IsQuorum) {
		message.Priority = 1
	}
	p.socket.gathering.Store(true)
	defer p.socket.gathering.Store(false)
	confirm, err := p.PublishWithDeferredConfirm(at.exchange, at.key, true, false, message)
	return at, confirm, err
}

// checkRoom keeps to the length limits of the configured queues. When a queue is full, RabbitMQ by default drops its oldest message.
func (p *pipeline) checkRoom(at address) error {
	for _, q := range p.settings.Queues {
		if !q.Drops() || !q.MayGet(at.exchange, at.key, p.settings.Exchange.Type) {
			continue
		}
		limit, limited := q.Arguments["x-max-length"].(int64)
		if _, counted := p.waiting[q.Name]; limited && !counted {
			n, err := p.count(q.Name)
			if err != nil {
				return err
			}
			p.waiting[q.Name] = n
		}
		if limited && int64(p.waiting[q.Name]) >= limit {
			return broker.Unreachable("the queue %q is at its x-max-length: see that its consumers run", q.Name)
		}
		p.waiting[q.Name]++
	}
	return nil
}
