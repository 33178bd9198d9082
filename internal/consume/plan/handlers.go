package plan

import (
	"fmt"
	"slices"

	"msgctl/internal/config"
	"msgctl/internal/handler"
	"msgctl/internal/inbox"
)

// Inbox is a transport's inbox, or why it cannot be used.
type Inbox struct {
	Inbox *inbox.Inbox
	Err   error
}

func (p *planner) openInboxes() {
	for _, t := range p.config.Transports {
		if t.Inbox != nil {
			in, err := inbox.Open(t, p.transports)
			p.Inboxes[t.Name] = Inbox{in, err}
		}
	}
}

// setHandler gives a route the handler of a transport's messages, if it has one.
func (p *planner) setHandler(r *Route, t *config.Transport) error {
	h, err := p.handlers.For(t)
	switch {
	case h == nil:
		return err
	case p.Inboxes[t.Name].Err != nil:
		return p.Inboxes[t.Name].Err
	case t.Inbox != nil && len(t.Inbox.Keys) > 0 && t.Opaque:
		return fmt.Errorf("only the application can read the messages of transport %q, so inbox.key cannot be found in them: remove it", t.Name)
	}
	r.Handler, r.Traits = h, h.Traits()
	if r.Login != "" {
		p.Logins[r.Login] = true
	}
	if p.Handlers[h] == nil {
		p.Handlers[h] = &handler.Workload{}
	}
	return nil
}

// serve notes that a route's handler will be given messages of a transport.
func (p *planner) serve(r *Route, t *config.Transport) {
	workload := p.Handlers[r.Handler]
	if workload != nil && t.Name != config.FallbackFailureQueue && !slices.Contains(workload.Transports, t.Name) {
		workload.Transports = append(workload.Transports, t.Name)
	}
}

// record notes that a route's handler will be given messages that count in a transport's inbox.
func (p *planner) record(r *Route, t *config.Transport) {
	if in := p.Inboxes[t.Name].Inbox; in != nil && r.Handler != nil {
		p.Recording[in], p.Logins[p.config.LoginAt(in.Connection)] = true, true
		p.Handlers[r.Handler].Inboxes = append(p.Handlers[r.Handler].Inboxes, t.Inbox)
	}
}

// Pools returns the handlers that keep processes.
func (p *Plan) Pools() (pools []handler.Pooled) {
	for h := range p.Handlers {
		if pool, keeps := h.(handler.Pooled); keeps {
			pools = append(pools, pool)
		}
	}
	return pools
}

// SoleHandler returns the handler that gets all of the source's messages. It is nil if some may be relayed, or go to another handler.
func (s *Source) SoleHandler() handler.Handler {
	differs := func(r *Route) bool {
		return r.Err == nil && (r.Handler != s.Route.Handler || r.RelayTo != nil || len(r.Targets) > 0)
	}
	if slices.ContainsFunc(s.routes(), differs) {
		return nil
	}
	return s.Route.Handler
}

// BatchSize returns how many of the source's messages one slot can take at once, just now.
func (s *Source) BatchSize() int {
	batcher, takesSeveral := s.SoleHandler().(handler.Batcher)
	if !takesSeveral || s.Inbox != nil && !s.Route.RecordsInbox {
		return 1
	}
	return batcher.BatchSize()
}
