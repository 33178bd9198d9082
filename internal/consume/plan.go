package consume

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/handler"
	"msgctl/internal/inbox"
	"msgctl/internal/transport"
)

// Input is a transport to consume.
type Input struct {
	Transport *config.Transport
	// Receiver, if set, hands out its messages in place of the transport itself.
	Receiver transport.Receiver
}

// Transports is how the worker reaches what the settings describe.
type Transports interface {
	inbox.Databases
	Open(*config.Transport) (transport.Transport, error)
	Watch(ctx context.Context, transports []*config.Transport, wake func(), report func(text, transportName string, err error))
	Join(transport.Member, []*config.Transport) []transport.Presence
}

// source is a transport being consumed.
type source struct {
	*config.Transport
	receiver transport.Receiver
	// Where a message goes for a retry, after its last one, and if it cannot be read.
	self, failure, aside *destination
	// followUps stands for wherever its handlers dispatch to.
	followUps *destination
	// locksInSlot is set if the sql handler locks and removes its rows, which a refresh must then leave alone.
	locksInSlot bool

	route *route
	// origins is set on a failure transport: the route of each transport that a message may come from.
	origins map[string]*route

	busy atomic.Int32 // slots at work on its messages
	down atomic.Bool  // its last call failed
	// silent is set from a time-out until a probe gets an answer, so that the loop waits for it only once.
	silent atomic.Bool
	// ordered is set while a broker is paused. A table's claims see to that themselves.
	ordered atomic.Bool

	// The rest belongs to the loop.
	pace        pace
	outage      backoff   // of the transport
	unavailable streak    // of its handler
	refreshAt   time.Time // when its claims are next refreshed
	riskAt      time.Time // when a message may next be about to miss max_wait
	express     *express  // nil unless it is running
	forwards    int       // messages in a row that were forwarded
	fullClaim   bool      // its last claim got all that it asked for
	suspicious  bool      // its last claim held a suspect, so the next is likely to
}

// route says what is done with the messages of one transport.
type route struct {
	handler    handler.Handler
	bridged    bool         // the handler is the application's
	sql        *handler.SQL // the same as handler, if that is its kind
	relayTo    *destination
	routingKey *string
	signing    envelope.Signing
	targets    map[string]*destination // that an OutboxStamp may name
	inOrder    bool                    // some target keeps the order of arrival, which an express would mix
	err        error                   // why an origin's messages cannot be processed
}

func (r *route) usable() bool { return r.handler != nil || r.relayTo != nil || len(r.targets) > 0 }

func (r *route) locks(source transport.Sender) bool { return r.sql != nil && r.sql.DB.Has(source) }

// closedTargets returns the outbox targets that take nothing just now, and
// whether that leaves none of the source's messages a way to go.
func (s *source) closedTargets() (names []string, blocked bool) {
	r := s.route
	if s.origins != nil {
		return nil, false
	}
	for name, d := range r.targets {
		if d.closed() {
			names = append(names, name)
		}
	}
	return names, r.handler == nil && len(names) == len(r.targets) && (r.relayTo == nil || r.relayTo.closed())
}

func (s *source) blocked() bool {
	_, blocked := s.closedTargets()
	return blocked
}

// destination is a transport that is written to.
type destination struct {
	name       string
	inApp      bool
	serializer string // empty if no Symfony worker is known to read it
	signing    envelope.Signing
	broker     bool
	sender     transport.Sender
	down       atomic.Bool // until a probe succeeds
	stalled    bool        // a write to it is taking long; this belongs to the loop
}

func (d *destination) closed() bool { return d.stalled || d.down.Load() }

// planner resolves the settings into sources, and refuses what cannot be honoured.
type planner struct {
	*Worker
	config *config.Config
}

func (p *planner) source(in Input) (*source, error) {
	t := in.Transport
	if strings.HasSuffix(t.Queue.Name, config.UndecodableSuffix) {
		return nil, fmt.Errorf("%q holds the rows that were set aside: use failed:show and failed:retry on them", t.Name)
	}
	if err := t.CheckConsume(); err != nil {
		return nil, err
	}
	opened, err := p.transports.Open(t)
	if err != nil {
		return nil, err
	}
	s := &source{Transport: t, receiver: cmp.Or[transport.Receiver](in.Receiver, opened), followUps: &destination{}}
	failure, err := p.failureTransport(t)
	if err != nil {
		return nil, err
	}
	var errSelf, errFailure, errAside error
	s.self, errSelf = p.destination(t)
	s.failure, errFailure = p.destination(failure)
	s.aside, errAside = p.destination(failure.Undecodable())
	if err := cmp.Or(errSelf, errFailure, errAside); err != nil {
		return nil, err
	}
	if s.route, err = p.route(t); err != nil {
		return nil, err
	}
	// The application converts a failure itself.
	if err := sameSerializer(t, failure); err != nil && !s.route.bridged {
		return nil, err
	}
	p.serve(s.route, t)
	p.record(s.route, t)
	usable := s.route.usable()
	s.locksInSlot = s.route.locks(opened)
	if p.config.TakesFailures(t.Name) {
		s.origins = map[string]*route{}
		for _, origin := range p.config.Transports {
			r, err := p.route(origin)
			if err != nil {
				r = &route{err: err}
			}
			if r.handler == nil {
				r.handler, r.bridged, r.sql = s.route.handler, s.route.bridged, s.route.sql
			}
			p.record(r, origin)
			s.locksInSlot = s.locksInSlot || r.locks(opened)
			if t.InApp {
				p.serve(r, t)
			} else if origin.InApp && !origin.InProcess() { // the application is told that the message comes straight from there
				p.serve(r, origin)
			}
			s.origins[origin.Name], usable = r, usable || r.usable()
		}
	}
	if !usable {
		return nil, fmt.Errorf("transport %q has no handler: pass --exec, --worker, --http or --sql, set handler in %s, or run msgctl setup-bridge to use the application's own", t.Name, config.FileName)
	}
	return s, nil
}

func (p *planner) failureTransport(t *config.Transport) (*config.Transport, error) {
	failure, err := p.config.FailureTransportOf(t)
	switch {
	case err == nil && failure.Kind != config.Doctrine:
		return nil, fmt.Errorf("the failure transport %q is not a table, so its messages could not be listed or set aside: give it a doctrine:// DSN", failure.Name)
	case err != nil || failure == t:
		return failure, err
	case p.config.SameQueue(t, failure):
		return nil, fmt.Errorf("transport %q shares its queue with its failure transport %q: give each its own queue_name", t.Name, failure.Name)
	default:
		return failure, nil
	}
}

// sameSerializer refuses to write rows that the other transport's Symfony workers would delete.
func sameSerializer(from, to *config.Transport) error {
	if from.Serializer == "" || to.Serializer == "" || from.Serializer == to.Serializer {
		return nil
	}
	return fmt.Errorf("transport %q uses the %s serializer and %q uses %s, and only PHP can convert between them: give both the same serializer",
		from.Name, from.Serializer, to.Name, to.Serializer)
}

func (p *planner) route(t *config.Transport) (*route, error) {
	if err := cmp.Or(t.Err, t.ConsumeErr); err != nil {
		return nil, err
	}
	r := &route{targets: map[string]*destination{}, routingKey: t.RoutingKey, signing: t.Signing}
	for _, target := range p.config.RelayTargets(t) {
		if target.Opaque {
			return nil, target.NeedsPHP
		}
		if err := cmp.Or(t.NeedsPHP, sameSerializer(t, target)); err != nil {
			return nil, err
		}
		r.inOrder = r.inOrder || target.KeepsOrder()
		d, err := p.destination(target)
		if err != nil {
			return nil, err
		}
		if target.Name == t.RelayTo {
			r.relayTo = d
		}
		if target.Outbox == t.Name {
			r.targets[target.Name] = d
		}
	}
	settings, err := p.config.HandlerOf(t)
	if err != nil || r.relayTo != nil {
		return r, err
	}
	if t.NeedsPHP != nil && (settings == nil || settings.Kind != config.BridgeHandler) {
		return nil, t.NeedsPHP
	}
	if settings == nil {
		return r, nil
	}
	return r, p.setHandler(r, t, settings)
}

func (p *planner) destination(t *config.Transport) (*destination, error) {
	if p.destinations[t.Name] == nil {
		sender, err := p.transports.Open(t)
		if err != nil {
			return nil, err
		}
		p.destinations[t.Name] = &destination{name: t.Name, inApp: t.InApp, serializer: t.Serializer, signing: t.Signing, broker: t.Broker != nil, sender: sender}
	}
	return p.destinations[t.Name], nil
}
