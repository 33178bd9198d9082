package consume

import (
	"cmp"
	"fmt"
	"slices"

	"msgctl/internal/config"
	"msgctl/internal/handler"
	"msgctl/internal/inbox"
)

// handlerKey tells handlers apart. One statement may run on several connections.
type handlerKey struct {
	*config.Handler
	connection string
}

// openedInbox is a transport's inbox, or why it cannot be used.
type openedInbox struct {
	inbox *inbox.Inbox
	err   error
}

// openInboxes covers every transport, since a message may have been moved from any.
func (p *planner) openInboxes() {
	transactional := map[string][]string{}
	for _, t := range p.config.Transports {
		if t.Inbox != nil {
			in, err := inbox.Open(t, p.transports)
			p.inboxes[t.Name] = openedInbox{in, err}
			transactional[t.Inbox.Connection] = p.config.TransportsOn(t.Inbox.Connection)
		}
	}
	p.opts.Handlers.Bridge.Transactional = transactional
}

// setHandler gives a route the handler of a transport's messages.
func (p *planner) setHandler(r *route, t *config.Transport, settings *config.Handler) (err error) {
	r.bridged = settings.Kind == config.BridgeHandler
	key := handlerKey{Handler: settings}
	switch in := t.Inbox; {
	case p.opts.Handlers.Bridge.Bus != "" && !r.bridged:
		return fmt.Errorf("--bus needs the bridge, and transport %q has another handler: leave it out", t.Name)
	case in == nil:
		key.connection = p.config.DefaultConnection
	case p.inboxes[t.Name].err != nil:
		return p.inboxes[t.Name].err
	case len(in.Keys) > 0 && t.Opaque:
		return fmt.Errorf("only the application can read the messages of transport %q, so inbox.key cannot be found in them: remove it", t.Name)
	case cmp.Or(settings.Connection, in.Connection) != in.Connection:
		return fmt.Errorf("the statement of transport %q and its inbox must commit together: give both the same connection", t.Name)
	default:
		key.connection = in.Connection
	}
	if key.connection = cmp.Or(settings.Connection, key.connection); settings.Kind != config.SQLHandler {
		key.connection = ""
	}
	if p.handlers[key] == nil {
		h, err := p.newHandler(key)
		if err != nil {
			return err
		}
		p.handlers[key], p.duties[h] = h, &handler.Duties{}
	}
	r.handler = p.handlers[key]
	r.sql, _ = r.handler.(*handler.SQL)
	return nil
}

func (p *planner) newHandler(key handlerKey) (handler.Handler, error) {
	if key.Kind != config.SQLHandler {
		return handler.New(key.Handler, p.opts.Handlers)
	}
	db, err := p.transports.DB(key.connection)
	if err != nil {
		return nil, err
	}
	return handler.NewSQL(key.Handler, db, p.opts.Handlers)
}

// serve notes that a route's handler will be given messages of a transport.
func (p *planner) serve(r *route, t *config.Transport) {
	if duties := p.duties[r.handler]; r.bridged && t.Name != config.FallbackFailureQueue && !slices.Contains(duties.Receivers, t.Name) {
		duties.Receivers = append(duties.Receivers, t.Name)
	}
}

// record notes that a route's handler will be given messages that count in a transport's inbox.
func (p *planner) record(r *route, t *config.Transport) {
	if in := p.inboxes[t.Name].inbox; in != nil && r.handler != nil {
		p.recording[in] = true
		p.duties[r.handler].Inboxes = append(p.duties[r.handler].Inboxes, t.Inbox)
	}
}
