package browse

import (
	"context"
	"slices"

	"msgctl/internal/config"
	"msgctl/internal/history"
	"msgctl/internal/pg"
	"msgctl/internal/transport/connect"
)

// Scope is the transports that are searched.
type Scope struct {
	config     *config.Config
	set        *connect.Set
	transports []*config.Transport
	// Faults says why some transports were left out.
	Faults []string
}

// NewScope returns a scope of the named transports, or of all transports if none
// is named. It includes the queues that msgctl keeps for them.
func NewScope(ctx context.Context, cfg *config.Config, set *connect.Set, names []string) (s *Scope, err error) {
	all := len(names) == 0
	if all && len(cfg.Transports) == 0 {
		names, err = implicitNames(ctx, cfg, set)
		if err != nil {
			return nil, err
		}
	} else if all {
		names = append(cfg.Names(), cfg.FailureTransports()...)
	}
	s = &Scope{config: cfg, set: set}
	for i, name := range names {
		switch t, err := Named(cfg, name); {
		case slices.Contains(names[:i], name), all && t != nil && (t.InProcess() || t.Unsupported || cfg.LacksDriver(t)):
		case err != nil && !all:
			return nil, err
		case err != nil && len(cfg.Transports) > 0:
			s.fault(err)
		case err == nil:
			s.transports = append(s.transports, t)
			if cfg.WaitingQueueOf(t) != nil {
				s.transports = append(s.transports, cfg.WaitingQueueOf(t))
			}
		}
	}
	return s, nil
}

// implicitNames lists the queues that are in use or have a history, where no transport is configured.
func implicitNames(ctx context.Context, cfg *config.Config, set *connect.Set) ([]string, error) {
	names, err := set.QueueNames(ctx)
	names = append(names, cfg.FailureTransport)
	if err != nil || !cfg.HasHistory() {
		return names, err
	}
	db, err := set.DB(cfg.DefaultConnection)
	if err != nil {
		return nil, err
	}
	more, err := history.Transports(ctx, db)
	return append(names, more...), err
}

func (s *Scope) fault(err error) {
	if err != nil && !slices.Contains(s.Faults, err.Error()) {
		s.Faults = append(s.Faults, err.Error())
	}
}

// Unreadable names the brokers, whose waiting messages cannot be looked at.
func (s *Scope) Unreadable() (names []string) {
	for _, t := range s.transports {
		if !CanSelect(s.config, t) && !t.InProcess() {
			names = append(names, t.Name)
		}
	}
	return names
}

// Keeps reports whether some transport's history has a field.
func (s *Scope) Keeps(path string) bool {
	return slices.ContainsFunc(s.transports, func(t *config.Transport) bool { return t.Keeps(path) })
}

// eachQueue gives visit a cursor on each transport that can be read.
func (s *Scope) eachQueue(ctx context.Context, visit func(*Cursor) error) {
	for _, t := range s.transports {
		if CanSelect(s.config, t) {
			selection, err := Select(ctx, s.config, s.set, t, Filter{})
			if err == nil {
				err = visit(selection.Cursor())
			}
			s.fault(err)
		}
	}
}

// eachHistory gives visit each database that may have entries, and the names of the transports that keep them.
// A failed message that is handled in its failure transport has its entry there, under the name of its origin.
func (s *Scope) eachHistory(visit func(db *pg.DB, transports []string) error) {
	var dbs []*pg.DB
	var names []string
	for _, t := range s.transports {
		if t.History == nil {
			continue
		}
		names = append(names, t.Name)
		failure, _ := s.config.FailureTransportOf(t)
		for _, owner := range []*config.Transport{t, failure} {
			if owner == nil || owner.Err != nil {
				continue
			} else if db, err := s.set.Home(owner); err != nil {
				s.fault(err)
			} else if !slices.Contains(dbs, db) {
				dbs = append(dbs, db)
			}
		}
	}
	for _, db := range dbs {
		s.fault(visit(db, names))
	}
}
