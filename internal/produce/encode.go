package produce

import (
	"cmp"
	"fmt"

	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/phpser"
	"msgctl/internal/symfony"
)

// encode returns a message as the application would write it. In the bundle's outbox, it is encoded for its target already.
func (b *Batch) encode(m Message, to *entrance) (envelope.Encoded, error) {
	reader := to.Transport
	if to.target.ByBundle {
		reader = to.target
	}
	e, err := envelope.New(b.encodingFor(reader, m.Type), m.Type, m.Payload)
	if err != nil {
		return envelope.Encoded{}, err
	}
	e.SetTraceContext(b.Trace)
	stamps := b.producer.config.HasNewStamps
	e.Identify(m.ID, stamps)
	if reader != to.target {
		e.Address(to.target.Name, stamps)
	}
	encoded, err := b.producer.encodeFor(reader, e)
	if err != nil || !to.target.ByBundle {
		return encoded, err
	}
	return encoded.ForOutbox(to.target.Name)
}

func (b *Batch) encodingFor(t *config.Transport, messageType string) envelope.Encoding {
	switch {
	case t.Opaque: // the application converts it
		return envelope.PHP
	case t.Serializer == "" && !phpser.IsClassName(messageType):
		return envelope.JSON
	default:
		return cmp.Or(envelope.Encoding(t.Serializer), b.Encoding)
	}
}

// encodeFor has the application decode the message and encode it again, if the application is the one to read it.
func (p *Producer) encodeFor(t *config.Transport, e *envelope.Envelope) (envelope.Encoded, error) {
	// What an outbox with relay_to holds may be meant for another system.
	isForeign := t.RelayTo != "" && !t.Opaque && !phpser.IsClassName(e.Type())
	if !p.config.IsReadByApp(t) || isForeign {
		if t.Opaque {
			return envelope.Encoded{}, fmt.Errorf("only the application can encode messages for transport %q: dispatch them from PHP", t.Name)
		}
		return e.Encode(t.Signing)
	}
	plain, err := e.Encode(envelope.Signing{})
	if err != nil {
		return plain, err
	}
	theirs, err := p.config.App.Convert(symfony.Message{Encoded: plain, Encoding: e.Encoding()}, t.Name, nil)
	if err != nil {
		return theirs, fmt.Errorf("the application cannot make a message of it for transport %q (%w): correct its type or its payload",
			t.Name, err)
	}
	return e.Carry(theirs, nil, t.Signing)
}
