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
	routes    map[string][]string  // by type
}

// entrance is where a transport's new messages are written: in it, or in its outbox.
type entrance struct {
	*config.Transport
	sender transport.Sender
	target *config.Transport // that the messages are for
}

// maxCached bounds the caches, since a worker's follow-ups may name any type, and without configured transports any queue.
const maxCached = 1000

// New returns a producer, which connects to nothing.
func New(cfg *config.Config, transports Transports) *Producer {
	return &Producer{config: cfg, transports: transports, entrances: map[string]*entrance{}, routes: map[string][]string{}}
}

func (p *Producer) routesOf(messageType string) ([]string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if names := p.routes[messageType]; names != nil {
		return names, nil
	}
	names, err := p.config.RoutesOf(messageType)
	if err != nil {
		return nil, err
	} else if len(names) == 0 {
		return nil, fmt.Errorf("no routing matches the type %s: name a transport, or add the type under routing in %s",
			messageType, config.FileName)
	}
	if len(p.routes) >= maxCached {
		clear(p.routes)
	}
	p.routes[messageType] = names
	return names, nil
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
	e := &entrance{target: t}
	e.Transport, err = p.config.Entrance(t)
	if err != nil {
		return nil, err
	}
	e.sender, err = p.transports.Open(e.Transport)
	if err != nil {
		return nil, err
	}
	if len(p.entrances) >= maxCached {
		clear(p.entrances)
	}
	p.entrances[name] = e
	return e, nil
}

// Batch collects messages that are to be written together.
type Batch struct {
	Outbound []transport.Outbound
	Size     int // of their bodies and headers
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
		var err error
		names, err = b.producer.routesOf(m.Type)
		if err != nil {
			return "", err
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
	encoded, err := b.encode(m, to)
	if err != nil {
		return err
	}
	b.Size += len(encoded.Body) + len(encoded.Headers)
	b.Outbound = transport.AddOutbound(b.Outbound, to.sender, transport.Outgoing{Encoded: encoded, Delay: m.Delay})
	return nil
}
