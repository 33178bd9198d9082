package amqp

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	rabbit "github.com/rabbitmq/amqp091-go"

	"msgctl/internal/config"
	"msgctl/internal/transport"
)

const (
	// requeueTime is left to the broker for taking back the messages of a channel that has just closed.
	requeueTime = 500 * time.Millisecond
	// toleratedRedeliveries is how often a message may come back from a quorum queue and keep its place. RabbitMQ's default limit is 20.
	toleratedRedeliveries = 3
)

// ClaimInOrder implements broker.SoleClaimer. The lock is an exclusive queue. It lasts exactly
// as long as the connection that holds the messages, however long its worker is frozen.
func (d *Driver) ClaimInOrder(ctx context.Context, limit transport.Limit) (transport.Batch, error) {
	var wait time.Duration
	var own *channel
	err := d.in.do(ctx, 0, func(ch *channel) error {
		if ch.lockedAt.IsZero() {
			name := fmt.Sprintf("%.200s.msgctl-lock-%.4x", d.settings.Consumed[0], sha256.Sum256([]byte(d.settings.Consumed[0])))
			_, err := ch.QueueDeclare(name, false, false, true, false, rabbit.Table{"x-queue-type": "classic"})
			if refusal, ok := errors.AsType[*rabbit.Error](err); ok && refusal.Code == rabbit.ResourceLocked {
				return nil
			} else if err != nil {
				return err
			}
			ch.lockedAt = time.Now()
		}
		own, wait = ch, requeueTime-time.Since(ch.lockedAt)
		return nil
	})
	switch {
	case err != nil:
		return transport.Batch{}, err
	case own == nil:
		d.idle.Store(false) // or each waiting message would wake us
		return transport.Batch{Rest: time.Second}, nil
	case wait > 0:
		return transport.Batch{Unsure: true, NextDue: wait}, nil
	}
	// A quorum queue takes a dead worker's messages back in any order, and a queue of no stated type may
	// be a quorum queue. So we take several messages only from a queue that is declared as classic.
	if !slices.ContainsFunc(d.settings.Queues, func(q config.AMQPEntity) bool {
		return q.Name == d.settings.Consumed[0] && q.Arguments["x-queue-type"] == "classic"
	}) {
		limit.Count = 1
	}
	batch, err := d.claim(ctx, limit, own)
	for _, m := range batch.Messages {
		m.NearLimit = m.NearLimit && receiptOf(m).redeliveries >= d.toleratedRedeliveries()
	}
	return batch, err
}

func (d *Driver) toleratedRedeliveries() int64 {
	tolerated := int64(toleratedRedeliveries)
	for _, q := range d.settings.Queues {
		if limit, set := q.Arguments["x-delivery-limit"].(int64); set && limit >= 0 {
			tolerated = min(tolerated, limit/2)
		}
	}
	return tolerated
}

// SendInOrder implements transport.OrderedSender. Messages wait for their confirms together only if the broker treats them alike.
// Otherwise the broker could return a message for its routing key, or refuse it because a queue is full, and still take the next.
func (d *Driver) SendInOrder(ctx context.Context, messages []transport.Outgoing) (stored int, err error) {
	mayFill := slices.ContainsFunc(d.settings.Queues, func(q config.AMQPEntity) bool { return q.Arguments["x-overflow"] != nil })
	for stored < len(messages) {
		part := messages[stored:min(len(messages), stored+maxPipeline)]
		if i := slices.IndexFunc(part, func(m transport.Outgoing) bool { return !routedAlike(m, part[0]) }); mayFill || d.nacked.Load() {
			part = part[:1]
		} else if i > 0 {
			part = part[:i]
		}
		err := d.send(ctx, part, true)
		for i := range part {
			if !transport.Stored(err, i) {
				return stored, err
			}
			stored++
		}
	}
	return stored, nil
}

func routedAlike(a, b transport.Outgoing) bool {
	routing := func(m transport.Outgoing) (key, headers string) {
		if m.Hints == nil {
			return "", ""
		} else if m.Hints.RoutingKey != nil {
			key = *m.Hints.RoutingKey
		}
		return key, string(m.Hints.Attributes["headers"])
	}
	keyA, headersA := routing(a)
	keyB, headersB := routing(b)
	return keyA == keyB && headersA == headersB
}
