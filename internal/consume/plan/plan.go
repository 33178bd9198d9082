// Package plan turns the settings into what a worker consumes, runs and writes to. It refuses
// a setting that cannot be honoured with an error that names it. It schedules nothing.
package plan

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/handler"
	"msgctl/internal/handler/kinds"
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
	Keeper(*config.Transport) (transport.Sender, error)
	Intake(*config.Transport, *slog.Logger) (transport.Intake, error)
	Limiter(*config.Transport) (transport.Limiter, error)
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
	// Logins has those that the worker cannot do without, as config.Config.LoginOf gives them. The login of a mere target is not among them.
	Logins map[string]bool

	slots     int
	unplanned unplanned
}

// unplanned has the destinations that were opened after the worker had started.
type unplanned struct {
	sync.Mutex
	transports Transports
	byName     map[string]*Destination
}

// NoIndex is the Index of a destination that is not in Plan.Destinations.
const NoIndex = -1

// Unplanned opens a transport that is to get the only copy of a message. Nothing has checked that it can be written to.
func (p *Plan) Unplanned(t *config.Transport) (*Destination, error) {
	u := &p.unplanned
	u.Lock()
	defer u.Unlock()
	if u.byName[t.Name] == nil {
		sender, err := u.transports.Keeper(t)
		if err != nil {
			return nil, err
		}
		u.byName[t.Name] = &Destination{Transport: t, Index: NoIndex, Sender: sender}
	}
	return u.byName[t.Name], nil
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
	Handler handler.Handler
	handler.Traits
	RelayTo    *Destination
	RoutingKey *string
	Signing    envelope.Signing
	Targets    map[string]*Destination // that an OutboxStamp may name
	InOrder    bool                    // some target keeps the order of arrival
	Limiter    transport.Limiter       // of an origin that has limits
	Err        error                   // why an origin's messages cannot be processed
}

func (r *Route) usable() bool { return r.Handler != nil || r.RelayTo != nil || len(r.Targets) > 0 }

// ConfirmTime returns how long the slowest of the route's targets may take to confirm a write, while it is healthy.
func (r *Route) ConfirmTime() (longest time.Duration) {
	if r.RelayTo != nil {
		longest = r.RelayTo.ConfirmTime()
	}
	for _, d := range r.Targets {
		longest = max(longest, d.ConfirmTime())
	}
	return longest
}

// routes returns every route that the source's messages may take.
func (s *Source) routes() []*Route {
	return slices.AppendSeq([]*Route{s.Route}, maps.Values(s.Origins))
}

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
	log          *slog.Logger
	destinations map[destinationKey]*Destination
	handlers     *kinds.Set
}

// destinationKey tells destinations apart. One transport may take its own retries, and be given the only copy of other messages too.
type destinationKey struct {
	name     string
	onlyCopy bool
}

// New builds the plan for the inputs. It does not connect.
func New(cfg *config.Config, transports Transports, inputs []Input, options kinds.Options) (*Plan, error) {
	plan := &Plan{
		Handlers: map[handler.Handler]*handler.Workload{}, Inboxes: map[string]Inbox{},
		Recording: map[*inbox.Inbox]bool{}, Logins: map[string]bool{}, slots: options.Slots,
		unplanned: unplanned{transports: transports, byName: map[string]*Destination{}},
	}
	p := &planner{
		Plan: plan, config: cfg, transports: transports, log: options.Log,
		destinations: map[destinationKey]*Destination{}, handlers: kinds.NewSet(cfg, transports, options),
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
	if err := cmp.Or(t.CheckConsume(), t.Err, t.ClassErr, p.config.CheckKeys(t)); err != nil {
		return nil, err
	}
	intake, err := p.transports.Intake(t, p.log)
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
	aside := p.config.Undecodable(failure)
	s.Self, errSelf = p.destination(t, false)
	s.Failure, errFailure = p.destination(failure, !p.config.SameStore(t, failure))
	s.Aside, errAside = p.destination(aside, !p.config.SameStore(t, aside))
	for _, needed := range []*config.Transport{t, failure, aside} {
		p.Logins[p.config.LoginOf(needed)] = true
	}
	if err := cmp.Or(errSelf, errFailure, errAside); err != nil {
		return nil, err
	}
	s.Route, err = p.route(t)
	if err != nil {
		return nil, err
	}
	// The serializers may differ if the application encodes a failed message itself. A relay's failure is then set aside.
	if err := sameSerializer(t, failure); err != nil && !s.Route.Decodes && (p.config.App == nil || !p.config.IsRelayed(t)) {
		return nil, err
	}
	p.serve(s.Route, t)
	p.record(s.Route, t)
	if p.config.TakesFailures(t.Name) {
		s.Origins = map[string]*Route{}
		for _, origin := range p.config.Transports {
			r, err := p.route(origin)
			if err == nil && origin.Limited() && origin != t {
				r.Limiter, err = p.transports.Limiter(origin)
			}
			if err != nil {
				r = &Route{Err: err}
			}
			if r.Handler == nil {
				r.Handler, r.Traits = s.Route.Handler, s.Route.Traits
			}
			p.record(r, origin)
			if t.InApp {
				p.serve(r, t)
			} else if origin.InApp && !origin.InProcess() { // the application is told that the message comes straight from there
				p.serve(r, origin)
			}
			s.Origins[origin.Name] = r
		}
	}
	return s, nil
}

func (p *planner) failureTransport(t *config.Transport) (*config.Transport, error) {
	failure, err := p.config.FailureTransportOf(t)
	if err == nil && failure.InProcess() {
		return nil, fmt.Errorf("the failure transport %q is %s, which stores nothing: give it a doctrine:// DSN", failure.Name, failure.Kind)
	}
	return failure, err
}

// sameSerializer refuses to write rows that the other transport's Symfony workers would delete.
func sameSerializer(from, to *config.Transport) error {
	if from.Serializer == "" || to.Serializer == "" || from.Serializer == to.Serializer {
		return nil
	}
	return fmt.Errorf("transport %q uses the %s serializer and %q uses %s, "+
		"and only PHP can convert between them: give both the same serializer, or run msgctl setup-bridge",
		from.Name, from.Serializer, to.Name, to.Serializer)
}

// checkRelay reports why messages cannot be forwarded from one transport to another.
func (p *planner) checkRelay(from, to *config.Transport) error {
	if err := cmp.Or(from.RelayErr, to.ClassErr); err != nil {
		return err
	}
	if to.ByBundle && to.Outbox == from.Name {
		return nil
	}
	return CheckConversion(p.config, from, to)
}

// CheckConversion reports why a message in the encoding of one transport cannot be written to another.
func CheckConversion(cfg *config.Config, from, to *config.Transport) error {
	switch {
	case cfg.Converts(from, to):
		return nil
	case to.Opaque:
		return to.NeedsPHP
	default:
		return cmp.Or(from.NeedsPHP, sameSerializer(from, to))
	}
}

func (p *planner) route(t *config.Transport) (*Route, error) {
	if err := cmp.Or(t.Err, t.ConsumeErr); err != nil {
		return nil, err
	}
	r := &Route{Targets: map[string]*Destination{}, RoutingKey: t.RoutingKey, Signing: t.Signing}
	for _, target := range p.config.RelayTargets(t) {
		if err := p.checkRelay(t, target); err != nil {
			return nil, err
		}
		r.InOrder = r.InOrder || target.KeepsOrder()
		d, err := p.destination(target, !p.config.SameTable(t, target))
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
	if r.RelayTo != nil {
		_, err := p.config.HandlerOf(t)
		return r, err
	}
	return r, p.setHandler(r, t)
}

// destination opens a transport to be written to. With onlyCopy, it has to keep through a crash what it has confirmed.
func (p *planner) destination(t *config.Transport, onlyCopy bool) (d *Destination, err error) {
	key := destinationKey{t.Name, onlyCopy}
	if p.destinations[key] != nil {
		return p.destinations[key], nil
	}
	d = &Destination{Transport: t, Index: len(p.Destinations)}
	if onlyCopy {
		d.Sender, err = p.transports.Keeper(t)
	} else {
		d.Sender, err = p.transports.Open(t)
	}
	if err != nil {
		return nil, err
	}
	p.destinations[key], p.Destinations = d, append(p.Destinations, d)
	return d, nil
}
