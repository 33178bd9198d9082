package config

import (
	"fmt"
	"math"
	"time"

	"msgctl/internal/envelope"
)

// Doctrine is the Kind of a transport that is a queue in a PostgreSQL table.
const Doctrine = "doctrine"

// MaxDelay caps a computed delay, so that it cannot overflow.
const MaxDelay = 100 * 365 * 24 * time.Hour

// Milliseconds reads a delay that a handler gives.
func Milliseconds(ms float64) time.Duration {
	return time.Duration(max(0, min(ms, float64(MaxDelay.Milliseconds())))) * time.Millisecond
}

// Transport is the settings of one transport.
type Transport struct {
	Name string
	Address
	InApp bool // the application has it too
	Format
	Handling
	Faults
	Sources Sources
	Forwarding
	Urgency
	Order
}

// Address is where a transport keeps its messages.
type Address struct {
	Kind     string     // the DSN's scheme, or "other" if we do not know it
	DSN      string     // for display, secrets included
	Queue    Queue      // of a Doctrine transport
	Broker   Broker     // of any other that stores messages
	Class    string     // if the application has put a class of its own in the place of Symfony's
	WaitsFor *Transport // of a waiting queue: the transport that its messages go back to
	// MayForget is set by "check_durability: false". The transport is then given a message's only copy, whatever its server keeps.
	MayForget bool
}

// Format is how a transport's messages are encoded.
type Format struct {
	Signing  envelope.Signing
	AppSigns bool // the application asks for signatures itself
	// Serializer is "php", "json" or an application's service. It is empty
	// when no setting names any serializer, so that we cannot know.
	Serializer  string
	DefaultType string // of a JSON message without a type header
	// Opaque is set if only the application can read its messages.
	Opaque bool
}

// MayRead reports whether nothing in the settings speaks against an encoding.
func (f Format) MayRead(encoding envelope.Encoding) bool {
	return f.Serializer == "" || f.Serializer == string(encoding)
}

// Handling is how a transport's messages are run, and what follows a failure.
type Handling struct {
	Inbox            *Inbox // nil if it has none
	Retry            RetryStrategy
	FailureTransport string
	History          *History                 // nil if it keeps none
	Timeouts         map[string]time.Duration // by type, as Key is; 0 for no limit
	AppKeepsFailures bool                     // the application gives it a failure transport
	// Breaker is how many different messages must fail in a row before a worker stops claiming, or 0.
	Breaker     int
	EveryWorker bool // of a schedule: it ticks in each worker, and not in one at a time
	handler     *Handler
}

// Forwarding is how a transport takes part in a relay.
type Forwarding struct {
	Outbox     string  // the transport that holds its messages first
	ByBundle   bool    // the bundle writes to that outbox, and not Symfony itself
	RelayTo    string  // where all of its messages are forwarded
	RoutingKey *string // the routing key of forwarded messages that have none of their own
}

// Urgency is how soon a transport's messages are wanted.
type Urgency struct {
	Priority int           // orders consume --all, highest first
	MaxWait  time.Duration // by when a message should start; 0 for no deadline
	Alarm    Alarm
	Weight   float64 // of each message in the weighted backlog
}

// Order is which of a transport's messages may run beside each other.
type Order struct {
	// Key gives the payload field by type, or by a pattern as in routing, and "" for a type that is exempt.
	// It is nil if the transport has no key.
	Key             map[string]string
	Ordered, Fair   bool
	Holds           bool // a failure holds its key, or all of a broker's queue
	Limit, KeyLimit Limit
}

// Faults are a transport's settings that cannot be honoured. Each stops only the commands that need that setting.
type Faults struct {
	InboxErr error // why its settings cannot be used
	// Err says why the transport cannot be used at all. Unsupported is set if
	// that is only because of its kind.
	Err         error
	Unsupported bool
	// GaugeErr is a fault in the weight or the alarm.
	GaugeErr error
	// ConsumeErr is a fault in a setting that only a worker needs.
	ConsumeErr error
	// NeedsPHP names a setting that only the bridge can honour.
	NeedsPHP error
	// RelayErr names one of those that a relay cannot honour even with the application's help.
	RelayErr error
	// ClassErr says why msgctl may read the transport's messages, but must not handle them or add any.
	ClassErr   error
	handlerErr error
	keysErr    error
}

// Alarm is the limits past which stats reports a transport. A limit that is nil does not apply.
type Alarm struct {
	MaxAge     *time.Duration
	MaxCount   *int64
	MaxRuntime time.Duration // of one handler; 0 for none
}

// newTransport returns a transport with Symfony's defaults.
func (c *Config) newTransport(name string) *Transport {
	queue := defaultQueue()
	queue.Connection = c.DefaultConnection
	c.locate(&queue)
	return &Transport{
		Name: name, Sources: Sources{},
		Address: Address{Kind: Doctrine, Queue: queue},
		Format:  Format{Signing: envelope.Signing{Secrets: c.secrets}},
		Urgency: Urgency{Weight: 1},
		Handling: Handling{
			History: c.history, FailureTransport: c.FailureTransport,
			Retry: RetryStrategy{MaxRetries: 3, Delay: time.Second, Multiplier: 2, Jitter: 0.1},
		},
	}
}

// InProcess reports whether the transport exists only inside a PHP process.
func (t *Transport) InProcess() bool {
	return t.Kind == "sync" || t.Kind == "in-memory" || t.Kind == "schedule"
}

// RedeliverTimeout returns how long a dead Symfony worker's message stays hidden, or 0 if no setting says.
func (t *Transport) RedeliverTimeout() time.Duration {
	if redis, ok := t.Broker.(*Redis); ok {
		return redis.RedeliverTimeout
	} else if t.Kind == Doctrine {
		return t.Queue.RedeliverTimeout
	}
	return 0
}

// RetryStrategy matches Symfony's MultiplierRetryStrategy.
type RetryStrategy struct {
	MaxRetries int
	Delay      time.Duration
	Multiplier float64
	MaxDelay   time.Duration // 0 means no cap
	Jitter     float64
	ByService  bool // the application has a strategy of its own, which may well ignore the others
}

// Wait returns the delay after so many retries, given a random number in [0, 1).
func (s RetryStrategy) Wait(retries int, random float64) time.Duration {
	if s.Delay == 0 {
		return 0
	}
	limit := MaxDelay
	if s.MaxDelay > 0 {
		limit = s.MaxDelay
	}
	ms := min(float64(s.Delay.Milliseconds())*math.Pow(s.Multiplier, float64(retries)), float64(MaxDelay.Milliseconds()))
	ms += math.Trunc(ms*s.Jitter) * (2*random - 1)
	return min(time.Duration(math.Ceil(ms))*time.Millisecond, limit)
}

// CheckConsume reports a setting that a worker on this kind of transport could not honour.
func (t *Transport) CheckConsume() error {
	if t.MaxWait > 0 && t.Broker != nil && t.Kind != "redis" {
		return fmt.Errorf("transport %q cannot tell how long a message has waited: remove its max_wait", t.Name)
	}
	switch b := t.Broker.(type) {
	case *AMQP:
		return b.checkDeliveryLimit()
	case *SQS:
		if b.Redrives {
			return fmt.Errorf("transport %q has delete_on_rejection: false, which leaves retries to the queue's redrive policy, and msgctl makes "+
				"its own: remove that option and retry_delay, or leave the transport to Symfony's workers", t.Name)
		}
	}
	return nil
}
