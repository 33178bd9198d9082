package config

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// sharing is two transports that take each other's messages.
type sharing struct {
	A, B *Transport
	// Harm says why the two must not share, or is empty if they treat every message alike.
	Harm string
}

func (s sharing) String() string {
	text := fmt.Sprintf("transports %q and %q are one queue, so each takes the other's messages", s.A.Name, s.B.Name)
	if s.A.Kind == Doctrine {
		text = fmt.Sprintf("transports %q and %q share the queue %q, so each takes the other's messages", s.A.Name, s.B.Name, s.A.Queue.Name)
	}
	if s.Harm != "" {
		text += ", although " + s.Harm
	}
	return text
}

var loopback = strings.NewReplacer("localhost:", "127.0.0.1:", "[::1]:", "127.0.0.1:", "(local socket):", "127.0.0.1:")

// samePlace compares two addresses that have a host and a port in them. All the names of this machine count as one.
func samePlace(a, b string) bool { return loopback.Replace(a) == loopback.Replace(b) }

// sharedQueues returns the pairs of transports that share a queue. The queues that msgctl keeps for itself count too.
func (c *Config) sharedQueues() (found []sharing) {
	all := slices.Concat(c.Transports, c.ownQueues())
	for i, a := range c.Transports {
		for _, b := range all[i+1:] {
			if c.SameQueue(a, b) || c.leaksFailures(a, b) {
				found = append(found, sharing{a, b, c.harmOfSharing(a, b)})
			}
		}
	}
	return found
}

// ownQueues returns the queues that no setting names: the fallback for failures, the rows set aside, and the waiting queues.
func (c *Config) ownQueues() (queues []*Transport) {
	for _, name := range c.FailureTransports() {
		failure, err := c.Transport(name)
		if err != nil {
			continue
		}
		queues = append(queues, c.Undecodable(failure))
		if c.Configured(name) == nil {
			queues = append(queues, failure)
		}
	}
	for _, t := range c.Transports {
		if waiting := c.WaitingQueueOf(t); waiting != nil {
			queues = append(queues, waiting)
		}
	}
	return queues
}

// leaksFailures reports whether a failure transport on a broker gets messages of another transport, or gives it its own.
// Other transports may do so on purpose, as two groups of one stream do.
func (c *Config) leaksFailures(a, b *Transport) bool {
	return a.Broker != nil && a.Broker.Overlaps(b.Broker) && (c.TakesFailures(a.Name) || c.TakesFailures(b.Name))
}

func (c *Config) harmOfSharing(a, b *Transport) string {
	switch {
	case c.Configured(b.Name) == nil:
		return fmt.Sprintf("msgctl keeps %q for itself", b.Name)
	case c.TakesFailures(a.Name):
		return fmt.Sprintf("%q is a failure transport", a.Name)
	case c.TakesFailures(b.Name):
		return fmt.Sprintf("%q is a failure transport", b.Name)
	case a.RelayTo != b.RelayTo:
		return "they differ in relay_to"
	case a.Inbox != nil || b.Inbox != nil:
		return "an inbox knows only the messages of its own transport"
	case !reflect.DeepEqual(a.handler.withoutSource(), b.handler.withoutSource()):
		return "they have different handlers"
	default:
		return ""
	}
}

// checkSharedQueues refuses harmful sharing to a command that changes messages. Any other sharing gets a warning.
func (l *loader) checkSharedQueues() error {
	for _, s := range l.sharedQueues() {
		err := fmt.Errorf("%s: give each its own queue (a queue_name in the DSN beats one under options)", s)
		if s.Harm != "" && l.options.ChangesMessages {
			return err
		} else if s.Harm != "" {
			l.ChangeErr = err
		}
		if s.Harm != "" || s.A.Kind == Doctrine {
			l.Warnings = append(l.Warnings, err.Error())
		}
	}
	return nil
}
