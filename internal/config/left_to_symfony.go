package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// unknownReceiver is the DSN that the bridge reports for a receiver that the
// application defines as a service, and not as a configured transport.
const unknownReceiver = "service://"

// IsSchedule reports whether the transport is a schedule of Symfony's Scheduler.
func (t *Transport) IsSchedule() bool { return t.Kind == "schedule" }

// TakesTurns reports whether it is a schedule that ticks in one worker at a time.
func (t *Transport) TakesTurns() bool { return t.IsSchedule() && !t.EveryWorker }

// LacksDriver reports whether a transport of the application's is a schedule, or stores its messages where msgctl cannot reach them.
func (c *Config) LacksDriver(t *Transport) bool {
	if t.Kind == Doctrine && t.Err == nil {
		_, err := c.Connection(t.Queue.Connection)
		return t.InApp && errors.Is(err, errNotPostgres)
	}
	return t.InApp && (t.IsSchedule() || t.Unsupported)
}

// LeftToSymfony reports whether msgctl consume runs a transport by starting Symfony's messenger:consume. It does so if
// the application has the bridge, and the transport or its failure transport lacks a driver or is a class of the application's own.
func (c *Config) LeftToSymfony(t *Transport) bool {
	failure := c.Configured(t.FailureTransport)
	handles := t.InApp && !t.InProcess() && len(c.RelayTargets(t)) == 0 && !c.TakesFailures(t.Name)
	isForeign := func(t *Transport) bool { return c.LacksDriver(t) || t.Class != "" }
	return c.Console != nil && (isForeign(t) || handles && failure != nil && isForeign(failure))
}

// HasOtherHandler reports whether a handler other than the application's own applies to a transport.
func (c *Config) HasOtherHandler(t *Transport) bool {
	h, err := c.HandlerOf(t)
	return err != nil || h != nil && h.Kind != BridgeHandler
}

// CheckLeftToSymfony refuses what msgctl cannot promise for a transport that Symfony's worker runs.
func (c *Config) CheckLeftToSymfony(t *Transport) error {
	var problem string
	switch {
	case c.HasOtherHandler(t):
		problem = "only the application's own handlers can have its messages: give it no other handler"
	case t.Inbox != nil && !t.Inbox.Native:
		problem = "msgctl cannot keep an inbox for it: remove its inbox"
	case t.Timeouts != nil || t.Alarm.MaxRuntime > 0 || t.History != nil && t.History != c.history:
		problem = "msgctl does not see its messages: remove its timeout, history and alarm.max_runtime"
	case c.IsRelayed(t):
		problem = "msgctl cannot forward its messages: make the outbox a doctrine:// transport on PostgreSQL"
	case t.IsSchedule():
	case c.TakesFailures(t.Name):
		problem = "a message that fails there again would be dropped: leave it out, as with --exclude-receivers"
	case !t.AppKeepsFailures:
		problem = "a message would be dropped after its last retry: give it a failure_transport in the application, or leave it out"
	}
	if problem != "" {
		return fmt.Errorf("transport %q has to be run by Symfony's worker, so %s", t.Name, problem)
	}
	return cmp.Or(t.ConsumeErr, c.CheckKeys(t))
}

// FleetHome returns the queue in whose database the supervised Symfony workers are registered,
// so that they know of each other. It returns nil if msgctl has no database.
func (c *Config) FleetHome() *Transport {
	for _, t := range slices.Concat([]*Transport{c.Configured(c.FailureTransport)}, c.Transports, []*Transport{c.fallback()}) {
		if t != nil && t.Kind == Doctrine && t.Err == nil {
			if _, err := c.Connection(t.Queue.Connection); err == nil {
				return t
			}
		}
	}
	return nil
}
