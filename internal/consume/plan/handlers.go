package plan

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

// Inbox is a transport's inbox, or why it cannot be used.
type Inbox struct {
	Inbox *inbox.Inbox
	Err   error
}

func (p *planner) openInboxes() {
	transactional := map[string][]string{}
	for _, t := range p.config.Transports {
		if t.Inbox != nil {
			in, err := inbox.Open(t, p.transports)
			p.Inboxes[t.Name] = Inbox{in, err}
			transactional[t.Inbox.Connection] = p.config.TransportsOn(t.Inbox.Connection)
		}
	}
	p.options.Bridge.Transactional = transactional
}

// setHandler gives a route the handler of a transport's messages.
func (p *planner) setHandler(r *Route, t *config.Transport, settings *config.Handler) (err error) {
	r.Bridged = settings.Kind == config.BridgeHandler
	p.KeepsProcesses = p.KeepsProcesses || r.Bridged || settings.Kind == config.WorkerHandler
	key := handlerKey{Handler: settings}
	switch in := t.Inbox; {
	case p.options.Bridge.Bus != "" && !r.Bridged:
		return fmt.Errorf("--bus needs the bridge, and transport %q has another handler: leave it out", t.Name)
	case in == nil:
		key.connection = p.config.DefaultConnection
	case p.Inboxes[t.Name].Err != nil:
		return p.Inboxes[t.Name].Err
	case len(in.Keys) > 0 && t.Opaque:
		return fmt.Errorf("only the application can read the messages of transport %q, so inbox.key cannot be found in them: remove it", t.Name)
	case cmp.Or(settings.Connection, in.Connection) != in.Connection:
		return fmt.Errorf("the statement of transport %q and its inbox must commit together: give both the same connection", t.Name)
	default:
		key.connection = in.Connection
	}
	key.connection = cmp.Or(settings.Connection, key.connection)
	if settings.Kind != config.SQLHandler {
		key.connection = ""
	}
	if p.handlers[key] == nil {
		h, err := p.newHandler(key)
		if err != nil {
			return err
		}
		p.handlers[key], p.Handlers[h] = h, &handler.Workload{}
	}
	r.Handler, r.Timeout = p.handlers[key], handler.DefaultTimeout(settings)
	r.SQL, _ = r.Handler.(*handler.SQL)
	return nil
}

func (p *planner) newHandler(key handlerKey) (handler.Handler, error) {
	if key.Kind != config.SQLHandler {
		return handler.New(key.Handler, p.options)
	}
	p.Logins[p.config.LoginAt(key.connection)] = true
	db, err := p.transports.DB(key.connection)
	if err != nil {
		return nil, err
	}
	return handler.NewSQL(key.Handler, db, p.options)
}

// serve notes that a route's handler will be given messages of a transport.
func (p *planner) serve(r *Route, t *config.Transport) {
	if workload := p.Handlers[r.Handler]; r.Bridged && t.Name != config.FallbackFailureQueue && !slices.Contains(workload.Receivers, t.Name) {
		workload.Receivers = append(workload.Receivers, t.Name)
	}
}

// record notes that a route's handler will be given messages that count in a transport's inbox.
func (p *planner) record(r *Route, t *config.Transport) {
	if in := p.Inboxes[t.Name].Inbox; in != nil && r.Handler != nil {
		p.Recording[in], p.Logins[p.config.LoginAt(in.Connection)] = true, true
		p.Handlers[r.Handler].Inboxes = append(p.Handlers[r.Handler].Inboxes, t.Inbox)
	}
}
