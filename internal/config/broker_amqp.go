package config

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"msgctl/internal/config/tree"
)

// AMQP is the settings of an amqp:// transport.
type AMQP struct {
	Host, VHost    string
	User, Password string
	ExternalAuth   bool
	TLS            *TLS
	ConnectionName string

	Exchange   AMQPEntity
	DefaultKey string
	Queues     []AMQPEntity
	Consumed   []string // the names of the queues, unless --queues gives others
	// DelayExchange is declared for Symfony's workers. msgctl publishes nothing to it.
	DelayExchange string
}

// AMQPEntity is an exchange or a queue.
type AMQPEntity struct {
	Name, Type string
	Flags      int
	Arguments  map[string]any
	Bindings   []AMQPBinding
}

// AMQPBinding ties an entity to the exchange that feeds it.
type AMQPBinding struct {
	Source, Key string
	Arguments   map[string]any
}

// Address implements Broker.
func (a *AMQP) Address() string {
	return fmt.Sprintf("amqp://%s %q %q %q %q", a.Host, a.VHost, a.Exchange.Name, a.DefaultKey, a.Consumed)
}

// Server implements Broker.
func (a *AMQP) Server() string { return "RabbitMQ at " + a.Host }

// Overlaps implements Broker.
func (a *AMQP) Overlaps(other Broker) bool {
	b, isAMQP := other.(*AMQP)
	return isAMQP && samePlace(a.Host, b.Host) && a.VHost == b.VHost && (a.feeds(b) || b.feeds(a))
}

// feeds reports whether a queue of another transport is sure to get what this one publishes.
func (a *AMQP) feeds(b *AMQP) bool {
	return slices.ContainsFunc(b.Queues, func(q AMQPEntity) bool {
		bound := slices.ContainsFunc(q.Bindings, func(binding AMQPBinding) bool {
			return binding.Source == a.Exchange.Name && (a.Exchange.Type == "fanout" || a.Exchange.Type != "headers" && binding.Key == a.DefaultKey)
		})
		return bound || slices.Contains(a.Consumed, q.Name)
	})
}

// Drops reports whether a queue has a length limit, and does not pass the messages over that limit to a dead-letter exchange.
func (q AMQPEntity) Drops() bool {
	limited := q.Arguments["x-max-length"] != nil || q.Arguments["x-max-length-bytes"] != nil
	return limited && (q.Arguments["x-dead-letter-exchange"] == nil || q.Arguments["x-overflow"] == "reject-publish")
}

// The bits of the option "flags".
const (
	AMQPDurable    = 2
	AMQPPassive    = 4
	AMQPExclusive  = 8
	AMQPAutoDelete = 16
	AMQPInternal   = 32
)

// IsTransient reports whether a queue is declared so that it ends with the broker's process, or with a connection.
// A passive declaration says nothing about the queue.
func (q AMQPEntity) IsTransient() bool {
	return q.Flags&AMQPPassive == 0 && q.Flags&(AMQPDurable|AMQPExclusive|AMQPAutoDelete) != AMQPDurable
}

// Expires reports whether RabbitMQ deletes a queue, with its messages, once it has had no consumer for a while.
func (q AMQPEntity) Expires() bool { return q.Arguments["x-expires"] != nil }

// IsQuorum reports whether a queue is declared as a quorum queue.
func (q AMQPEntity) IsQuorum() bool { return q.Arguments["x-queue-type"] == "quorum" }

// checkDeliveryLimit refuses a queue that drops a message as soon as a worker dies with it.
func (a *AMQP) checkDeliveryLimit() error {
	for _, q := range a.Queues {
		if q.Arguments["x-delivery-limit"] == int64(0) && q.Arguments["x-dead-letter-exchange"] == nil {
			return fmt.Errorf("the queue %q has an x-delivery-limit of 0, so RabbitMQ would drop the messages of a worker that dies: "+
				"raise it, or add a dead-letter exchange", q.Name)
		}
	}
	return nil
}

// MayGet reports whether a queue may get a message that is published to an exchange with a
// routing key. The exchange is the queue's own, or "" for the default exchange.
func (q AMQPEntity) MayGet(exchange, key, exchangeType string) bool {
	if exchange == "" {
		return key == q.Name
	}
	return exchangeType != "direct" || slices.ContainsFunc(q.Bindings, func(b AMQPBinding) bool { return b.Key == key })
}

// readAMQP matches Symfony's Connection::fromDsn.
func readAMQP(d *brokerDSN) Broker {
	o := d.only(tree.Merge(d.options, d.query), amqpOptions)
	vhost, name, port := "/", "messages", "5672"
	if len(d.path) > 0 {
		vhost = percentDecode(d.path[0])
	}
	if len(d.path) > 1 {
		name = d.path[1]
	}
	a := &AMQP{
		VHost: d.textOr(o.Get("vhost"), vhost), ExternalAuth: d.text(o.Get("sasl_method")) == "1",
		User:     cmp.Or(d.user, d.text(o.Get("login")), d.text(o.Get("user")), "guest"),
		Password: cmp.Or(d.password, d.text(o.Get("password")), "guest"), ConnectionName: d.textOr(o.Get("connection_name"), "msgctl"),
	}
	if d.scheme == "amqps" {
		port = "5671"
		a.TLS = &TLS{
			CA: d.file(o.Get("cacert")), CertFile: d.file(o.Get("cert")), KeyFile: d.file(o.Get("key")),
			Verify: d.flag(o.Get("verify"), true),
		}
	}
	a.Host = d.address(d.textOr(o.Get("host"), d.host), d.textOr(o.Get("port"), cmp.Or(d.port, port)))

	x := d.only(o.Get("exchange"), amqpExchangeOptions)
	a.Exchange, a.DefaultKey = d.amqpEntity(d.textOr(x.Get("name"), name), x), d.text(x.Get("default_publish_routing_key"))
	a.Exchange.Type = d.textOr(x.Get("type"), "fanout")
	for _, source := range x.Get("bindings").Entries() {
		a.Exchange.Bindings = append(a.Exchange.Bindings, d.amqpBindings(source.Key, d.only(source, amqpBindingOptions))...)
	}

	queues := o.Get("queues")
	if queues.Is(tree.Null) { // the default queue is named after the DSN's exchange, even if an option renames the exchange
		queues = &tree.Node{Kind: tree.Map, Items: []*tree.Node{{Key: name}}}
	} else if queues.Is(tree.List) && len(queues.Items) > 0 {
		d.fail(queues, "expected a map from the names of queues to their options")
	}
	for _, n := range queues.Entries() {
		q := d.amqpEntity(n.Key, n)
		if bindings := n.Get("bindings"); bindings != nil {
			d.fail(bindings, "msgctl cannot bind a queue in this way: use binding_keys and binding_arguments, or give the transport's options in %s",
				FileName)
		}
		if !n.Is(tree.Scalar) {
			d.only(n, amqpQueueOptions)
		}
		if a.Exchange.Name != "" {
			q.Bindings = d.amqpBindings(a.Exchange.Name, n)
		}
		a.Queues, a.Consumed = append(a.Queues, q), append(a.Consumed, q.Name)
	}

	a.DelayExchange = d.textOr(o.Get("delay", "exchange_name"), "delays")
	return a
}

func (d *brokerDSN) amqpEntity(name string, n *tree.Node) AMQPEntity {
	e := AMQPEntity{Name: name, Flags: int(d.integer(n.Get("flags"), AMQPDurable, 0, math.MaxInt32)), Arguments: d.values(n.Get("arguments"))}
	for _, key := range []string{
		"x-delay", "x-expires", "x-max-length", "x-max-length-bytes", "x-max-priority", "x-message-ttl", "x-delivery-limit",
	} {
		if argument := n.Get("arguments", key); !argument.Is(tree.Null) {
			e.Arguments[key] = d.integer(argument, 0, -1, 1<<53)
		}
	}
	return e
}

func (d *brokerDSN) amqpBindings(source string, n *tree.Node) (bindings []AMQPBinding) {
	keys := []*tree.Node{n.Get("binding_keys")}
	if keys[0].Is(tree.List) || keys[0].Is(tree.Map) {
		keys = keys[0].Items
	}
	for _, key := range keys {
		bindings = append(bindings, AMQPBinding{Source: source, Key: d.text(key), Arguments: d.values(n.Get("binding_arguments"))})
	}
	return bindings
}

// LimitQueues applies --queues: each transport then consumes only those of its
// queues that are named. With no names, it consumes all of them.
func LimitQueues(transports []*Transport, names []string) error {
	var found []string
	for _, t := range transports {
		a, isAMQP := t.Broker.(*AMQP)
		if len(names) > 0 && !isAMQP {
			return fmt.Errorf("--queues is for AMQP transports, and %q is not one: name a transport for each queue instead", t.Name)
		} else if !isAMQP {
			continue
		}
		known := slices.Clone(a.Consumed)
		a.Consumed = slices.DeleteFunc(a.Consumed, func(name string) bool { return len(names) > 0 && !slices.Contains(names, name) })
		if len(a.Consumed) == 0 {
			return fmt.Errorf("transport %q has no queue to consume, among %q: add it under options.queues", t.Name, known)
		}
		found = append(found, a.Consumed...)
	}
	for _, name := range names {
		if !slices.Contains(found, name) {
			return fmt.Errorf("no transport has the queue %q: add it under options.queues", name)
		}
	}
	return nil
}
