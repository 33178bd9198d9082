package outcome

import (
	"cmp"
	"errors"
	"fmt"

	"msgctl/internal/consume/plan"
	"msgctl/internal/envelope"
	"msgctl/internal/handler"
	"msgctl/internal/symfony"
	"msgctl/internal/transport"
)

// target returns the destination that a message of an outbox names. A row that only msgctl
// can forward still reaches its target after the settings have dropped the outbox.
func (m Message) target(e *envelope.Envelope, r *plan.Route, name, outbox string) (*plan.Destination, error) {
	if to := r.Targets[name]; to != nil {
		return to, nil
	}
	former := m.Config.Configured(name)
	if former == nil || !e.HasTargetNote() || m.Config.SameQueue(former, m.About.Origin) {
		return nil, fmt.Errorf("it is meant for %.200q, which is not a transport with \"outbox: %s\": configure it so", name, outbox)
	}
	if former.ClassErr != nil {
		return nil, former.ClassErr
	}
	return m.Unplanned(former)
}

func (m Message) forward(e *envelope.Envelope, to *plan.Destination, routingKey *string) Outcome {
	o := Outcome{Fate: Forwarded, To: to}
	// Its time in the outbox counts toward its wait. Where order matters, a retried message must not fall behind a later one.
	if dated, isRow := m.Receipt.(transport.Dated); isRow && !m.Source.Ordered && !to.Ordered && m.Source.Origins == nil {
		_, available, _ := dated.Times()
		o.Next.At = cmp.Or(m.Postponement().ReadySince, available)
	}
	if to.Broker != nil {
		hints, err := e.SenderHints()
		if err != nil {
			return m.afterError(e, handler.Fail, unroutableClass, err)
		}
		o.Next.Hints, hints.RoutingKey = hints, cmp.Or(hints.RoutingKey, routingKey)
		if m.Source.Key != nil && to.KeepsOrder() {
			key, _ := m.Config.KeyOf(m.Source.Transport, e)
			hints.Group = cmp.Or(key, hints.Group)
		}
	}
	from := m.About.Origin
	differs := from.Opaque || to.Opaque || from.Serializer != to.Serializer && from.Serializer != "" && to.Serializer != ""
	if differs && !e.IsForTarget() {
		return m.convert(e, o)
	}
	e.StampForward()
	return m.encode(e, o)
}

// convert completes a forward with the message as the application encodes it for the target. The row itself is never written to.
func (m Message) convert(e *envelope.Envelope, o Outcome) Outcome {
	from := m.About.Origin
	if err := plan.CheckConversion(m.Config, from, o.To.Transport); err != nil {
		return m.afterError(e, handler.Fail, unroutableClass, err)
	}
	stored := symfony.Message{Encoded: m.WithDefaultType(from.DefaultType), From: from.Name}
	next, err := m.Config.App.Convert(stored, o.To.Name, envelope.ForwardDrops())
	if errors.Is(err, symfony.ErrNoAnswer) {
		return m.postpone(m.Encoded, blockedDelay, err.Error())
	} else if err != nil {
		cause := fmt.Errorf("it cannot be converted for transport %q: %w", o.To.Name, err)
		return m.afterError(e, handler.Undecodable, unroutableClass, cause)
	}
	e.StampForward()
	o.Next.Encoded, err = e.Carry(next, nil, o.To.Signing)
	if err != nil {
		return m.setAside(e.MessageID(), err)
	}
	return o
}
