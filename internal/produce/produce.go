// Package produce turns a type and a payload into stored messages, for send and
// for a worker's follow-ups: it routes, encodes and identifies them.
package produce

import (
	"cmp"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/phpser"
	"msgctl/internal/transport"
)

// Message is a new message.
type Message struct {
	Type      string
	Payload   []byte
	Transport string // empty for what routing gives
	Delay     time.Duration
	ID        string // empty for a new one
}

// Transports opens what the settings describe.
type Transports interface {
	Open(*config.Transport) (transport.Transport, error)
}

// Producer knows where messages are written. It may be used by many goroutines.
type Producer struct {
	config     *config.Config
	transports Transports

	mu        sync.Mutex
	entrances map[string]*entrance // by the name of the transport that a message is for
}

// entrance is where a transport's new messages are written: in it, or in its outbox.
type entrance struct {
	*config.Transport
	sender transport.Sender
}

// maxEntrances bounds the cache of entrances. When no transports are configured, any
// name is a valid transport, so the cache could grow without end.
const maxEntrances = 1000

// New returns a producer, which connects to nothing.
func New(cfg *config.Config, transports Transports) *Producer {
	return &Producer{config: cfg, transports: transports, entrances: map[string]*entrance{}}
}

func (p *Producer) entranceOf(name string) (*entrance, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if e := p.entrances[name]; e != nil {
		return e, nil
	}
	t, err := p.config.Transport(name)
	if t == nil {
		return nil, err
	}
	e := &entrance{}
	e.Transport, err = p.config.Entrance(t)
	if err != nil {
		return nil, err
	}
	e.sender, err = p.transports.Open(e.Transport)
	if err != nil {
		return nil, err
	}
	if len(p.entrances) >= maxEntrances {
		clear(p.entrances)
	}
	p.entrances[name] = e
	return e, nil
}

// Batch collects messages that are to be written together.
type Batch struct {
	Outbound []transport.Outbound
	// Encoding is for transports whose serializer no setting names.
	Encoding envelope.Encoding
	Trace    envelope.TraceContext // of their sender, if it has one
	// Allow, if set, may refuse the transport that a message would be written to.
	Allow func(name string, sender transport.Sender) error

	producer *Producer
}

// NewBatch returns an empty batch, for Symfony's default serializer.
func (p *Producer) NewBatch() *Batch { return &Batch{producer: p, Encoding: envelope.PHP} }

// Add encodes a message for each of its transports, and returns its id.
func (b *Batch) Add(m Message) (string, error) {
	m.Type = strings.TrimPrefix(m.Type, `\`)
	if m.ID == "" {
		m.ID = uuid.Must(uuid.NewV7()).String()
	}
	if err := cmp.Or(envelope.CheckName("type", m.Type), envelope.CheckName("id", m.ID)); err != nil {
		return "", err
	}
	if strings.Contains(m.Type, `\\`) {
		return "", fmt.Errorf("the type %s has a doubled backslash: write each once", m.Type)
	}
	names := []string{m.Transport}
	if m.Transport == "" {
		names = b.producer.config.RoutesOf(m.Type)
		if len(names) == 0 {
			return "", fmt.Errorf("no routing matches the type %s: name a transport, or add the type under routing in %s", m.Type, config.FileName)
		}
	}
	for _, name := range names {
		if err := b.addFor(name, m); err != nil {
			return "", err
		}
	}
	return m.ID, nil
}

func (b *Batch) addFor(name string, m Message) error {
	to, err := b.producer.entranceOf(name)
	if err == nil && b.Allow != nil {
		err = b.Allow(to.Name, to.sender)
	}
	if err != nil {
		return err
	}
	encoding := cmp.Or(envelope.Encoding(to.Serializer), b.Encoding)
	if to.Serializer == "" && !phpser.IsClassName(m.Type) { // so the message is not for PHP's serializer
		encoding = envelope.JSON
	}
	e, err := envelope.New(encoding, m.Type, m.Payload)
	if err != nil {
		return err
	}
	e.SetTraceContext(b.Trace)
	stamps := b.producer.config.HasNewStamps
	e.Identify(m.ID, stamps)
	if to.Name != name {
		e.Address(name, stamps)
	}
	encoded, err := e.Encode(to.Signing)
	if err != nil {
		return err
	}
	b.Outbound = transport.AddOutbound(b.Outbound, to.sender, transport.Outgoing{Encoded: encoded, Delay: m.Delay})
	return nil
}
