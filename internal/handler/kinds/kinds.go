// Package kinds makes the handler that the settings describe. No other package has to know the kinds.
package kinds

import (
	"cmp"
	"fmt"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/handler"
	"msgctl/internal/handler/bridge"
	"msgctl/internal/handler/exec"
	"msgctl/internal/handler/http"
	"msgctl/internal/handler/sql"
	"msgctl/internal/handler/worker"
	"msgctl/internal/inbox"
)

// Options are those of every kind.
type Options struct {
	handler.Options
	Bridge     bridge.Options
	HTTPSecret string        // overrides the secret in the settings
	IdleLimit  time.Duration // of a transaction
}

// Set is the handlers of one worker. Transports with the same settings share one.
type Set struct {
	config    *config.Config
	databases inbox.Databases
	options   Options
	made      map[key]handler.Handler
}

// key tells handlers apart. One statement may run on several connections.
type key struct {
	*config.Handler
	connection string
}

// NewSet returns an empty set.
func NewSet(cfg *config.Config, databases inbox.Databases, options Options) *Set {
	options.Bridge.Config = cfg
	return &Set{config: cfg, databases: databases, options: options, made: map[key]handler.Handler{}}
}

// For returns the handler of a transport's messages, or nil. It checks the settings as far as that is possible, and starts nothing.
func (s *Set) For(t *config.Transport) (handler.Handler, error) {
	settings, err := s.config.HandlerOf(t)
	switch bridged := settings != nil && settings.Kind == config.BridgeHandler; {
	case err != nil:
		return nil, err
	case t.NeedsPHP != nil && !bridged:
		return nil, t.NeedsPHP
	case settings == nil:
		return nil, nil
	case s.options.Bridge.Bus != "" && !bridged:
		return nil, fmt.Errorf("--bus needs the bridge, and transport %q has another handler: leave it out", t.Name)
	}
	k := key{Handler: settings}
	if settings.Kind == config.SQLHandler {
		k.connection, err = s.connectionFor(t, settings)
	}
	if err != nil || s.made[k] != nil {
		return s.made[k], err
	}
	h, err := s.make(k)
	if err != nil {
		return nil, err
	}
	s.made[k] = h
	return h, nil
}

func (s *Set) connectionFor(t *config.Transport, settings *config.Handler) (string, error) {
	if t.Inbox == nil {
		return cmp.Or(settings.Connection, s.config.DefaultConnection), nil
	}
	if settings.Connection != "" && settings.Connection != t.Inbox.Connection {
		return "", fmt.Errorf("the statement of transport %q and its inbox must commit together: give both the same connection", t.Name)
	}
	return t.Inbox.Connection, nil
}

func (s *Set) make(k key) (handler.Handler, error) {
	o := s.options
	switch k.Kind {
	case config.ExecHandler:
		return exec.New(k.Handler, o.Options)
	case config.WorkerHandler:
		return worker.New(k.Handler, o.Options)
	case config.BridgeHandler:
		return bridge.New(k.Handler, o.Options, o.Bridge)
	case config.HTTPHandler:
		return http.New(k.Handler, o.HTTPSecret, o.Slots)
	case config.SQLHandler:
		db, err := s.databases.DB(k.connection)
		if err != nil {
			return nil, err
		}
		return sql.New(k.Handler, sql.Database{DB: db, Login: s.config.LoginAt(k.connection), IdleLimit: o.IdleLimit}, o.Options)
	default:
		return nil, fmt.Errorf("unknown kind of handler %q", k.Kind)
	}
}
