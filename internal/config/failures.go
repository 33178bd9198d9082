package config

import "slices"

// UndecodableSuffix ends the name of the queue, beside a failure transport's,
// that holds the rows which were set aside.
const UndecodableSuffix = ".undecodable"

// TakesFailures reports whether name is a failure transport.
func (c *Config) TakesFailures(name string) bool {
	return name == c.FailureTransport || name == FallbackFailureQueue && len(c.Transports) > 0 ||
		slices.ContainsFunc(c.Transports, func(t *Transport) bool { return t.FailureTransport == name })
}

// fallback returns the queue for failures that no configured transport takes. It is in the table of the default
// failure transport, if there is one, because that table is sure to exist.
func (c *Config) fallback() *Transport {
	t := c.newTransport(FallbackFailureQueue)
	if failure := c.Configured(c.FailureTransport); failure != nil && failure.Kind == Doctrine && failure.Err == nil {
		t.Queue = failure.Queue
	}
	t.Queue.Name, t.Signing.Failures = FallbackFailureQueue, true
	t.Queue.UseNotify = false // no Symfony producer writes to it
	return t
}

// keepDroppedFailures sends to the fallback queue what Symfony would drop: the failures of a transport that names
// itself as its failure transport, and takes those of no other.
func (c *Config) keepDroppedFailures() {
	for _, t := range c.Transports {
		servesOthers := slices.ContainsFunc(c.Transports, func(other *Transport) bool { return other != t && other.FailureTransport == t.Name })
		if t.FailureTransport == t.Name && t.Name != c.FailureTransport && !servesOthers {
			t.FailureTransport = FallbackFailureQueue
		}
	}
}

// FailureTransportOf returns the transport that takes a transport's failures. A failure transport keeps its own failures.
func (c *Config) FailureTransportOf(t *Transport) (*Transport, error) {
	if c.TakesFailures(t.Name) {
		return t, nil
	}
	return c.Transport(t.FailureTransport)
}

// FailureTransports returns the names of the failure transports in use, the default one first.
func (c *Config) FailureTransports() []string {
	var names []string
	if len(c.Transports) == 0 || slices.ContainsFunc(c.Transports, func(t *Transport) bool {
		return t.Name == c.FailureTransport || t.FailureTransport == c.FailureTransport && !c.TakesFailures(t.Name) && !t.InProcess()
	}) {
		names = append(names, c.FailureTransport)
	}
	for _, t := range c.Transports {
		if t.Name != c.FailureTransport && c.TakesFailures(t.Name) {
			names = append(names, t.Name)
		}
	}
	fallsBack := func(t *Transport) bool { return t.FailureTransport == FallbackFailureQueue }
	if c.FailureTransport != FallbackFailureQueue && slices.ContainsFunc(c.Transports, fallsBack) {
		names = append(names, FallbackFailureQueue)
	}
	return names
}

// FailureTable returns the queue whose table holds the extra queues that msgctl keeps for a failure
// transport, such as the one for rows set aside. That is the failure transport itself if it is a
// doctrine:// transport, and otherwise a queue of the same name in the default table.
func (c *Config) FailureTable(failure *Transport) *Transport {
	if failure.Kind == Doctrine {
		return failure
	}
	t := c.newTransport(failure.Name)
	t.Queue.Name, t.Queue.UseNotify = failure.Name, false
	t.Signing, t.Serializer, t.Opaque, t.Alarm = failure.Signing, failure.Serializer, failure.Opaque, failure.Alarm
	return t
}

// Undecodable returns the queue for rows set aside, given a failure transport.
func (c *Config) Undecodable(failure *Transport) *Transport {
	aside := *c.FailureTable(failure)
	aside.Name += UndecodableSuffix
	aside.Queue.Name += UndecodableSuffix
	return &aside
}
