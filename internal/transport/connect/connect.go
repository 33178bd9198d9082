// Package connect turns settings into transports, and shares their connections.
package connect

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"msgctl/internal/config"
	"msgctl/internal/transport"
	"msgctl/internal/transport/postgres"
)

// Set holds the connections of one command. Each is made on first use.
type Set struct {
	config *config.Config

	mu  sync.Mutex
	dbs []*postgres.DB
}

// NewSet returns an empty set.
func NewSet(cfg *config.Config) *Set { return &Set{config: cfg} }

// Close ends all connections.
func (s *Set) Close() {
	for _, db := range s.dbs {
		db.Close()
	}
}

// DB returns the database of a connection. Connections with the same URL share
// one, so that a move between them is one transaction.
func (s *Set) DB(connection string) (*postgres.DB, error) {
	settings, err := s.config.Connection(connection)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, db := range s.dbs {
		if db.Database().ConnString() == settings.Database.ConnString() {
			return db, nil
		}
	}
	db, err := postgres.Open(settings, s.config.Timezone)
	if err == nil {
		s.dbs = append(s.dbs, db)
	}
	return db, err
}

// Databases returns the databases that have been asked for.
func (s *Set) Databases() []config.Database {
	s.mu.Lock()
	defer s.mu.Unlock()
	var all []config.Database
	for _, db := range s.dbs {
		all = append(all, db.Database())
	}
	return all
}

// Open returns the transport that the settings describe.
func (s *Set) Open(t *config.Transport) (transport.Transport, error) {
	switch {
	case t.Err != nil:
		return nil, t.Err
	case t.Kind != config.Doctrine:
		return nil, fmt.Errorf("transport %q is %s, which exists only inside a PHP process: name one that stores messages", t.Name, t.Kind)
	}
	db, err := s.DB(t.Queue.Connection)
	if err != nil {
		return nil, err
	}
	return db.Queue(t.Queue), nil
}

// QueueNames lists the queues of the default table that are in use.
func (s *Set) QueueNames(ctx context.Context) ([]string, error) {
	db, err := s.DB(s.config.DefaultConnection)
	if err != nil {
		return nil, err
	}
	return db.Queue(config.Queue{Table: config.DefaultTable}).QueueNames(ctx)
}

// byDatabase groups the queues of Doctrine transports that have been opened.
func (s *Set) byDatabase(transports []*config.Transport) map[*postgres.DB][]config.Queue {
	queues := map[*postgres.DB][]config.Queue{}
	for _, t := range transports {
		if db, err := s.DB(t.Queue.Connection); err == nil && t.Kind == config.Doctrine {
			queues[db] = append(queues[db], t.Queue)
		}
	}
	return queues
}

// Watch calls wake when one of the transports may have a new message, until
// ctx ends. It uses one connection for each database.
func (s *Set) Watch(ctx context.Context, transports []*config.Transport, wake func(), report func(error)) {
	var listeners sync.WaitGroup
	for db, queues := range s.byDatabase(transports) {
		if queues := slices.DeleteFunc(queues, func(q config.Queue) bool { return !q.UseNotify }); len(queues) > 0 {
			listeners.Go(func() { db.Listen(ctx, queues, wake, report) })
		}
	}
	listeners.Wait()
}

// Join enters a worker in the fleet of each database that it consumes from.
func (s *Set) Join(member transport.Member, transports []*config.Transport) []transport.Presence {
	var presences []transport.Presence
	byDatabase := s.byDatabase(transports)
	for db, queues := range byDatabase {
		presences = append(presences, db.Join(member, queues, len(byDatabase) > 1))
	}
	return presences
}
