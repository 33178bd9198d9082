package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"msgctl/bridge"
	"msgctl/internal/config"
)

func (e *exam) settings(context.Context) {
	for _, t := range e.config.Transports {
		_, handlerErr := e.config.HandlerOf(t)
		err := cmp.Or(t.Err, t.ConsumeErr, t.GaugeErr, handlerErr, e.config.CheckKeys(t))
		if t.Err == nil && !t.InProcess() && t.InboxErr == nil && !e.config.LeftToSymfony(t) {
			e.transports = append(e.transports, t)
			err = cmp.Or(err, e.planWorker(t))
		}
		if err != nil && !t.Unsupported {
			e.find("msgctl config shows where each value comes from.", "%v", err)
		}
	}
	err := cmp.Or(e.config.ChangeErr, e.config.CheckListen(), e.config.CheckOutboxes(), e.config.CheckTimezone())
	if err != nil && e.config.CheckBridge() == nil {
		e.find(refusedRemedy, "%v", err)
	}
	if name := e.config.FailureTransport; e.config.Configured(name) == nil && slices.Contains(e.config.FailureTransports(), name) {
		t, _ := e.config.Transport(name)
		e.transports = append(e.transports, t)
		if len(e.config.Transports) == 0 { // it stands for every queue of the default table
			e.ok(e.planWorker(t))
		}
	}
}

func (e *exam) failureTransport(context.Context) {
	for _, t := range e.transports {
		switch failure, _ := e.config.FailureTransportOf(t); {
		case failure == nil || failure == t:
		case failure.Name == config.FallbackFailureQueue:
			e.find("Set failure_transport to a doctrine:// transport.",
				"transport %q has no failure transport, so Symfony's workers drop a message after its last retry", t.Name)
		case failure.Err == nil && failure.Kind != config.Doctrine && failure.Kind != "redis":
			e.find("Give it a doctrine:// or a redis:// DSN.",
				"the failure transport %q is %s, so msgctl cannot list or retry failures there", failure.Name, failure.Kind)
		}
	}
}

// isHop reports whether a relay only passes a broker's messages on to an ordered table, and so is nobody's outbox.
func isHop(t *config.Transport) bool { return t.Broker != nil && t.Ordered }

func (e *exam) outboxConnection(context.Context) {
	for _, t := range e.transports {
		if len(e.config.RelayTargets(t)) > 0 && (t.Kind != config.Doctrine || t.Queue.Connection != e.config.DefaultConnection) && !isHop(t) {
			e.find(fmt.Sprintf("Give it the DSN doctrine://%s, unless your data is on its connection.", e.config.DefaultConnection),
				"the outbox %q is not on the default connection, so saving and publishing are two transactions", t.Name)
		}
		if t.RelayTo != "" && t.Kind == config.Doctrine {
			e.routesPast(t, e.config.Configured(t.RelayTo))
		}
	}
}

// routesPast reports the classes that go straight to an outbox's target, unless that is just as safe.
func (e *exam) routesPast(outbox, target *config.Transport) {
	if target == nil || slices.Contains(e.config.TransportsOn(outbox.Queue.Connection), target.Name) {
		return
	}
	for _, route := range e.config.Routing {
		if slices.Contains(route.Transports, target.Name) {
			e.find(fmt.Sprintf("Give %q the setting \"outbox: %s\" in place of that relay_to.", target.Name, outbox.Name),
				"%s is routed to %q past its outbox %q, so it is published even if its transaction is rolled back",
				route.Class, target.Name, outbox.Name)
		}
	}
}

func (e *exam) inboxRetention(context.Context) {
	for _, t := range e.transports {
		for _, from := range e.transports {
			if t.Inbox == nil || from != t && !slices.Contains(e.config.RelayTargets(from), t) {
				continue
			}
			if timeout := from.RedeliverTimeout(); t.Inbox.Retention <= timeout {
				e.find("Raise inbox.retention well above that.",
					"the inbox of %q forgets after %v, and %q may redeliver after %v", t.Name, t.Inbox.Retention, from.Name, timeout)
			}
		}
	}
}

func (e *exam) bridge(context.Context) {
	if err := e.config.CheckBridge(); err != nil {
		e.find(refusedRemedy, "%v", err)
	} else if release := e.config.Answer.Release; e.config.Answered() && release != bridge.Release {
		e.find("To get its corrections, "+bridge.Update+".",
			"the application's bridge is version %s, and this msgctl is version %s", release, bridge.Release)
	}
	if takes := e.config.Answer.ForkingTakes; takes != "" && *cmp.Or(e.config.Fork, new(true)) {
		e.result.Advice = "Slots would need far less memory if they shared their compiled code. That takes " + takes + "."
	}
	for _, name := range e.config.UnguardedRelays() {
		e.find("Keep relay_to in the project's "+config.FileName+", and run php bin/console cache:clear.",
			"the application does not know that %q is an outbox, so messenger:consume would handle its messages", name)
	}
}
