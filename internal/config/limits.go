package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Limit caps the messages of a transport, or of one key, across all workers. A zero figure does not apply.
type Limit struct {
	Concurrency int
	Rate        int // how many messages may start in any Window
	Window      time.Duration
}

// String returns a limit as the settings would have it.
func (l Limit) String() string {
	var parts []string
	if l.Concurrency > 0 {
		parts = append(parts, fmt.Sprint("concurrency: ", l.Concurrency))
	}
	if l.Rate > 0 {
		parts = append(parts, fmt.Sprint("rate: ", l.Rate, "/", l.Window))
	}
	return strings.Join(parts, ", ")
}

// Limited reports whether the transport has limits.
func (t *Transport) Limited() bool { return t.Limit != Limit{} || t.KeyLimit != Limit{} }

// ShortestWindow returns the shortest window among the transport's rate limits, or 0 if it has no rate limit.
func (t *Transport) ShortestWindow() time.Duration {
	return min(cmp.Or(t.Limit.Window, t.KeyLimit.Window), cmp.Or(t.KeyLimit.Window, t.Limit.Window))
}

// Indexed reports whether workers keep an index of the keys in the transport's table.
func (t *Transport) Indexed() bool {
	return t.Kind == Doctrine && (t.Ordered || t.Fair || t.KeyLimit != Limit{})
}

// HoldsKeys reports whether a message in the failure transport keeps back the later ones of its key.
func (t *Transport) HoldsKeys() bool { return t.Holds && t.Kind == Doctrine }

// HoldsQueue reports whether a message that has used up its retries stays first in line, and keeps back all others.
func (t *Transport) HoldsQueue() bool { return t.Holds && t.Broker != nil }

// CheckKeys refuses a key, an order or a limit that a worker could not honour.
func (c *Config) CheckKeys(t *Transport) error {
	if t.keysErr != nil || t.Key == nil && !t.Ordered && !t.Fair && !t.Limited() {
		return t.keysErr
	}
	if problem := c.keysProblem(t); problem != "" {
		return fmt.Errorf("transport %q %s", t.Name, problem)
	}
	return nil
}

func (c *Config) keysProblem(t *Transport) string {
	const recipe = `give it "ordered: true" and relay_to a doctrine:// transport, and set the key and the handler there`
	needsKey := t.Fair || t.KeyLimit != Limit{}
	switch amqp, _ := t.Broker.(*AMQP); {
	case c.LeftToSymfony(t) || t.InProcess():
		return "is run by Symfony, which knows nothing of key, ordered, fair and limits: remove them"
	case c.TakesFailures(t.Name) && (t.Ordered || needsKey || t.Key != nil):
		return "is a failure transport, whose messages have no order: remove key, ordered, fair and per_key"
	case t.Broker != nil && (t.Key != nil || needsKey || t.Ordered && t.RelayTo == ""):
		return "is on a broker, which cannot hold a key: " + recipe
	case t.Ordered && (t.Kind == "beanstalkd" || t.Kind == "sqs" && !t.KeepsOrder()):
		return "is on a broker that does not keep the order of its messages: remove ordered, or use RabbitMQ, Redis or an SQS FIFO queue"
	case t.Ordered && amqp != nil && (len(amqp.Consumed) != 1 ||
		slices.ContainsFunc(amqp.Queues, func(q AMQPEntity) bool { return q.Arguments["x-max-priority"] != nil })):
		return "has several queues or priorities, between which RabbitMQ keeps no order: " +
			"give it one queue with no x-max-priority, or remove ordered"
	case t.Key == nil && (needsKey || t.Ordered && len(c.RelayTargets(t)) == 0):
		return `has no key for ordered, fair or per_key to go by: name a field of the payload, as in "key: orderId"`
	case t.Key != nil && t.Opaque:
		return "has a serializer of the application's own, so msgctl cannot read a key: use PHP's or Symfony's serializer, or remove key"
	}
	for _, other := range c.Transports {
		if other != t && t.Kind == Doctrine && c.SameQueue(t, other) {
			return fmt.Sprintf("shares its queue with %q, whose workers would ignore its key and limits: give each its own queue_name", other.Name)
		}
	}
	failure, err := c.FailureTransportOf(t)
	if err != nil || !t.HoldsKeys() {
		return ""
	} else if !c.shareConnections(t, failure) || failure.Opaque {
		return fmt.Sprintf(
			`can hold a key only if msgctl can read its failures in the same database: move %q there, or set "ordered: {on_failure: continue}"`,
			failure.Name)
	} else if t.Key != nil && t.Serializer != failure.Serializer && t.Serializer != "" && failure.Serializer != "" {
		// Another serializer may give the field another name or another form.
		return fmt.Sprintf(
			`can hold a key only if its failures have the same serializer: `+
				`give it a failure transport with the %s serializer, or set "ordered: {on_failure: continue}"`, t.Serializer)
	}
	return ""
}

// shareConnections reports whether one transaction can write to both transports, which takes the same login too.
func (c *Config) shareConnections(a, b *Transport) bool {
	x, errA := c.Connection(a.Queue.Connection)
	y, errB := c.Connection(b.Queue.Connection)
	return b.Kind == Doctrine && errA == nil && errB == nil && x.Database.ConnString() == y.Database.ConnString()
}
