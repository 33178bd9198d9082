// Package plan turns the settings into what a worker consumes, runs and writes to. It refuses
// a setting that cannot be honoured with an error that names it. It schedules nothing.
package plan

import (
	"cmp"
	"fmt"
	"log/slog"
	"strings"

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

// Transports opens what the settings describe.
type Transports interface {
	inbox.Databases
	Open(*config.Transport) (transport.Transport, error)
	Intake(*config.Transport, *slog.Logger) (transport.Intake, error)
}

// Plan is all that one worker uses.
type Plan struct {
	Sources      []*Source // by priority
	Destinations []*Destination
	Handlers     map[handler.Handler]*handler.Workload
	// Inboxes covers every transport, since a message may have been moved from any of
	// them. Recording has the inboxes in which this worker's handlers record messages.
	Inboxes   map[string]Inbox
	Recording map[*inbox.Inbox]bool
	// KeepsProcesses is set if a handler has processes that outlast a message.
	KeepsProcesses bool
}

// Source is a transport being consumed.
type Source struct {
	*config.Transport
	transport.Intake
	// Where a message goes for a retry, after its last one, and if it cannot be read.
	Self, Failure, Aside *Destination

	Route *Route
	// Origins is set on a failure transport: the route of each transport that a message may come from.
	Origins map[string]*Route
}

// Route says what is done with the messages of one transport.
type Route struct {
	Handler    handler.Handler
	Bridged    bool         // the handler is the application's
	SQL        *handler.SQL // the same as Handler, if that is its kind
	RelayTo    *Destination
	RoutingKey *string
	Signing    envelope.Signing
	Targets    map[string]*Destination // that an OutboxStamp may name
	InOrder    bool                    // some target keeps the order of arrival
	Err        error                   // why an origin's messages cannot be processed
}

func (r *Route) usable() bool { return r.Handler != nil || r.RelayTo != nil || len(r.Targets) > 0 }

// Destination is a transport that is written to.
type Destination struct {
	*config.Transport
	Index  int // in Plan.Destinations
	Sender transport.Sender
}

type planner struct {
	*Plan
	config       *config.Config
	transports   Transports
	options      handler.Options
	destinations map[string]*Destination
	handlers     map[handlerKey]handler.Handler
}

// New builds the plan for the inputs. It does not connect.
func New(cfg *config.Config, transports Transports, inputs []Input, options handler.Options) (*Plan, error) {
	p := &planner{
		Plan:   &Plan{Handlers: map[handler.Handler]*handler.Workload{}, Inboxes: map[string]Inbox{}, Recording: map[*inbox.Inbox]bool{}},
		config: cfg, transports: transports, options: options, destinations: map[string]*Destination{}, handlers: map[handlerKey]handler.Handler{},
	}
	p.openInboxes()
	for _, in := range inputs {
		s, err := p.source(in)
		if err != nil {
			return nil, err
		}
		p.Sources = append(p.Sources, s)
	}
	return p.Plan, nil
}

func (p *planner) source(in Input) (*Source, error) {
	t := in.Transport
	if strings.HasSuffix(t.Queue.Name, config.UndecodableSuffix) {
		return nil, fmt.Errorf("%q holds the rows that were set aside: use failed:show and failed:retry on them", t.Name)
	}
	if err := cmp.Or(t.CheckConsume(), t.Err, p.config.CheckKeys(t)); err != nil {
		return nil, err
	}
	intake, err := p.transports.Intake(t, p.options.Log)
	if err != nil {
		return nil, err
	}
	s := &Source{Transport: t, Intake: intake}
	s.Receiver = cmp.Or(in.Receiver, s.Receiver)
	failure, err := p.failureTransport(t)
	if err != nil {
		return nil, err
	}
	var errSelf, errFailure, errAside error
	s.Self, errSelf = p.destination(t)
	s.Failure, errFailure = p.destination(failure)
	s.Aside, errAside = p.destination(p.config.Undecodable(failure))
	if err := cmp.Or(errSelf, errFailure, errAside); err != nil {
		return nil, err
	}
	if s.Route, err = p.route(t); err != nil {
		return nil, err
	}
	// Under the bridge the serializers may differ, because the application encodes a failed message itself.
	if err := sameSerializer(t, failure); err != nil && !s.Route.Bridged {
		return nil, err
	}
	p.serve(s.Route, t)
	p.record(s.Route, t)
	usable := s.Route.usable()
	if p.config.TakesFailures(t.Name) {
		s.Origins = map[string]*Route{}
		for _, origin := range p.config.Transports {
			r, err := p.route(origin)
			if err != nil {
				r = &Route{Err: err}
			}
			if r.Handler == nil {
				r.Handler, r.Bridged, r.SQL = s.Route.Handler, s.Route.Bridged, s.Route.SQL
			}
			p.record(r, origin)
			if t.InApp {
				p.serve(r, t)
			} else if origin.InApp && !origin.InProcess() { // the application is told that the message comes straight from there
				p.serve(r, origin)
			}
			s.Origins[origin.Name], usable = r, usable || r.usable()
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
	case err == nil && failure.InProcess():
		return nil, fmt.Errorf("the failure transport %q is %s, which stores nothing: give it a doctrine:// DSN", failure.Name, failure.Kind)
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

func (p *planner) route(t *config.Transport) (*Route, error) {
	if err := cmp.Or(t.Err, t.ConsumeErr); err != nil {
		return nil, err
	}
	r := &Route{Targets: map[string]*Destination{}, RoutingKey: t.RoutingKey, Signing: t.Signing}
	for _, target := range p.config.RelayTargets(t) {
		if target.Opaque {
			return nil, target.NeedsPHP
		}
		if err := cmp.Or(t.NeedsPHP, sameSerializer(t, target)); err != nil {
			return nil, err
		}
		r.InOrder = r.InOrder || target.KeepsOrder()
		d, err := p.destination(target)
		if err != nil {
			return nil, err
		}
		if target.Name == t.RelayTo {
			r.RelayTo = d
		}
		if target.Outbox == t.Name {
			r.Targets[target.Name] = d
		}
	}
	settings, err := p.config.HandlerOf(t)
	if err != nil || r.RelayTo != nil {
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

func (p *planner) destination(t *config.Transport) (*Destination, error) {
	if p.destinations[t.Name] == nil {
		sender, err := p.transports.Open(t)
		if err != nil {
			return nil, err
		}
		p.destinations[t.Name] = &Destination{Transport: t, Index: len(p.Destinations), Sender: sender}
		p.Destinations = append(p.Destinations, p.destinations[t.Name])
	}
	return p.destinations[t.Name], nil
}
