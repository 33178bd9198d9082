// Package connect turns settings into transports, and shares their connections.
package connect

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/fleet"
	"msgctl/internal/pg"
	"msgctl/internal/transport"
	"msgctl/internal/transport/amqp"
	"msgctl/internal/transport/beanstalkd"
	"msgctl/internal/transport/broker"
	"msgctl/internal/transport/postgres"
	"msgctl/internal/transport/redis"
	"msgctl/internal/transport/sqs"
)

// Set holds the connections of one command. Each is made on first use.
type Set struct {
	config *config.Config

	mu      sync.Mutex
	stores  []*postgres.Store
	brokers map[string]*broker.Transport // by name
}

// NewSet returns an empty set.
func NewSet(cfg *config.Config) *Set {
	return &Set{config: cfg, brokers: map[string]*broker.Transport{}}
}

// Close ends all connections.
func (s *Set) Close() {
	var closing sync.WaitGroup
	for _, db := range s.stores {
		closing.Go(db.Close)
	}
	for _, b := range s.brokers {
		closing.Go(b.Close)
	}
	closing.Wait()
}

// Store returns the queues of a connection. Connections with the same URL share
// one, so that a move between them is one transaction.
func (s *Set) Store(connection string) (*postgres.Store, error) {
	settings, err := s.config.Connection(connection)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, store := range s.stores {
		if store.Database().ConnString() == settings.Database.ConnString() {
			return store, nil
		}
	}
	db, err := pg.Open(settings)
	if err != nil {
		return nil, err
	}
	store := postgres.NewStore(db, s.config.Location)
	s.stores = append(s.stores, store)
	return store, nil
}

// DB returns the database of a connection.
func (s *Set) DB(connection string) (*pg.DB, error) { return dbOf(s.Store(connection)) }

func dbOf(store *postgres.Store, err error) (*pg.DB, error) {
	if err != nil {
		return nil, err
	}
	return store.DB, nil
}

// Databases returns the databases that have been asked for.
func (s *Set) Databases() []config.Database {
	s.mu.Lock()
	defer s.mu.Unlock()
	var all []config.Database
	for _, db := range s.stores {
		all = append(all, db.Database())
	}
	return all
}

// EndSessions ends the sessions with an application_name in every database that the settings name.
func (s *Set) EndSessions(name string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	connections := s.config.Connections()
	errs := make([]error, len(connections))
	var ending sync.WaitGroup
	for i, connection := range connections {
		if db, err := s.DB(connection); err == nil { // it may not be PostgreSQL
			ending.Go(func() { errs[i] = db.EndSessions(ctx, name) })
		}
	}
	ending.Wait()
	return cmp.Or(errs...)
}

// Open returns the transport that the settings describe.
func (s *Set) Open(t *config.Transport) (transport.Transport, error) {
	switch {
	case t.Err != nil:
		return nil, t.Err
	case t.Broker != nil:
		return s.Broker(t)
	case t.Kind != config.Doctrine:
		return nil, fmt.Errorf("transport %q is %s, which exists only inside a PHP process: name one that stores messages", t.Name, t.Kind)
	}
	db, err := s.Store(t.Queue.Connection)
	if err != nil {
		return nil, err
	}
	return db.Queue(t.Queue), nil
}

// Keeper opens a transport for messages whose only other copy is then deleted.
// It refuses a server that could forget them, unless the settings accept that.
func (s *Set) Keeper(t *config.Transport) (transport.Sender, error) {
	opened, err := s.Open(t)
	if err != nil || t.MayForget {
		return opened, err
	} else if b, isBroker := opened.(*broker.Transport); isBroker {
		return b.Durable(), nil
	}
	db, err := s.Store(t.Queue.Connection)
	return db.DurableQueue(t.Queue), err
}

// Rejections returns the servers that have rejected their credentials for transport.LoginPatience.
func (s *Set) Rejections() (all []transport.Rejection) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, db := range s.stores {
		if err := db.Rejection(); err != nil {
			all = append(all, transport.Rejection{Login: db.Database().ConnString(), Err: err})
		}
	}
	for name, b := range s.brokers {
		if err := b.Rejection(); err != nil {
			all = append(all, transport.Rejection{Login: s.config.LoginOf(s.config.Configured(name)), Err: err})
		}
	}
	return all
}

// Unattended returns the transports for which this process has left
// delayed messages in PostgreSQL, and that have no worker to send them on.
func (s *Set) Unattended(ctx context.Context) (names []string) {
	for _, t := range s.config.Transports {
		if b := s.brokers[t.Name]; b != nil && b.Waiting.WasUsed() && !s.hasWorker(ctx, t) {
			names = append(names, t.Name)
		}
	}
	return names
}

// hasWorker reports whether a msgctl worker is known to consume a transport that has a waiting queue.
func (s *Set) hasWorker(ctx context.Context, t *config.Transport) bool {
	ctx, cancel := context.WithTimeout(ctx, broker.Patience/2)
	defer cancel()
	db, _ := s.Home(t) // which has the waiting queue
	consumers, _ := fleet.Consumers(ctx, db, t)
	return consumers != nil && consumers.Workers > 0
}

// Intake opens a transport for a worker, with its key, its limits and its history.
func (s *Set) Intake(t *config.Transport, log *slog.Logger) (in transport.Intake, err error) {
	in.Receiver, err = s.Open(t)
	if err != nil {
		return in, err
	}
	if b, isBroker := in.Receiver.(*broker.Transport); isBroker && t.Ordered {
		in.Receiver = &broker.Ordered{Transport: b}
	} else if t.Indexed() {
		keyed, err := s.Keyed(t, log)
		if err != nil {
			return in, err
		}
		in.Receiver, in.Index = keyed, keyed
	}
	db, err := s.homeStore(t)
	if err != nil {
		return in, err
	}
	in.Home = home{db.DB}
	if t.Limited() {
		in.Limiter = db.Limiter(t)
	}
	if t.History != nil || s.config.HasHistory() && s.config.TakesFailures(t.Name) {
		entries := db.KeepHistory(log)
		entries.Keep(s.config.Transports...)
		entries.Keep(t) // which may not be among the configured ones
		in.Entries = entries
	}
	return in, nil
}

// Limiter returns what keeps a transport within its limits.
func (s *Set) Limiter(t *config.Transport) (transport.Limiter, error) {
	db, err := s.homeStore(t)
	if err != nil {
		return nil, err
	}
	return db.Limiter(t), nil
}

// home implements transport.Home.
type home struct{ *pg.DB }

func (h home) CheckFleet(ctx context.Context) error { return fleet.Check(ctx, h.DB) }

// Keyed is Open for a transport that is Indexed. Only a worker needs the log.
func (s *Set) Keyed(t *config.Transport, log *slog.Logger) (*postgres.KeyedQueue, error) {
	db, err := s.Store(t.Queue.Connection)
	if err != nil {
		return nil, err
	}
	return db.Keyed(s.config, t, log)
}

// QueueNames lists the queues of the default table that are in use.
func (s *Set) QueueNames(ctx context.Context) ([]string, error) {
	db, err := s.Store(s.config.DefaultConnection)
	if err != nil {
		return nil, err
	}
	return db.Queue(config.Queue{Table: config.DefaultTable}).QueueNames(ctx)
}

// Broker is Open for a transport that has the settings of one.
func (s *Set) Broker(t *config.Transport) (_ *broker.Transport, err error) {
	waiting := s.waiting(t)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.brokers[t.Name] != nil {
		return s.brokers[t.Name], nil
	}
	var driver broker.Driver
	switch settings := t.Broker.(type) {
	case *config.AMQP:
		driver = amqp.Open(settings)
	case *config.Redis:
		driver, err = redis.Open(settings)
	case *config.SQS:
		driver, err = sqs.Open(settings)
	case *config.Beanstalkd:
		driver = beanstalkd.Open(settings)
	}
	if err != nil {
		return nil, fmt.Errorf("transport %q: %w", t.Name, err)
	}
	s.brokers[t.Name] = &broker.Transport{Driver: driver, Waiting: waiting}
	return s.brokers[t.Name], nil
}

// waiting returns nil for a transport that has no waiting queue, or no database to keep it in. A
// transport without a database can only be sent to, because a worker needs a database for its failures.
func (s *Set) waiting(t *config.Transport) *broker.Waiting {
	queue := s.config.WaitingQueueOf(t)
	db, err := s.homeStore(t)
	if queue == nil || err != nil {
		return nil
	}
	failure, _ := s.config.FailureTransportOf(t)
	w := &broker.Waiting{Transport: t.Name, Queue: db.Queue(queue.Queue), Aside: db.Queue(s.config.Undecodable(failure).Queue)}
	if settings, isSQS := t.Broker.(*config.SQS); isSQS {
		w.SafeDelay = sqs.LongestDelay(settings)
		w.HasWorker = func(ctx context.Context) bool { return s.hasWorker(ctx, t) }
	}
	return w
}

// Home returns the database in which a transport's workers are known. For a broker, that is the database that keeps its failed messages.
func (s *Set) Home(t *config.Transport) (*pg.DB, error) { return dbOf(s.homeStore(t)) }

func (s *Set) homeStore(t *config.Transport) (*postgres.Store, error) {
	if t.Kind != config.Doctrine {
		failure, err := s.config.FailureTransportOf(t)
		if err != nil {
			return nil, err
		}
		t = s.config.FailureTable(failure)
	}
	return s.Store(t.Queue.Connection)
}

// byHome groups transports that have been opened.
func (s *Set) byHome(transports []*config.Transport) map[*postgres.Store][]*config.Transport {
	groups := map[*postgres.Store][]*config.Transport{}
	for _, t := range transports {
		if db, err := s.homeStore(t); err == nil {
			groups[db] = append(groups[db], t)
		}
	}
	return groups
}

// Watch calls wake with the name of a transport that may have a new message, or with "" if any may,
// until ctx ends. The transports must have been opened. Watch uses one connection for each database.
// It also sends delayed messages from PostgreSQL back to their brokers when they are due.
func (s *Set) Watch(
	ctx context.Context, transports []*config.Transport, wake func(transportName string), report func(text, transportName string, err error),
) {
	var listeners sync.WaitGroup
	for db, group := range s.byHome(transports) {
		var queues []config.Queue
		names := map[config.Queue][]string{{}: {""}}
		for _, t := range group {
			if t.Broker != nil {
				b, _ := s.Broker(t)
				wake := func() { wake(t.Name) }
				listeners.Go(func() { b.Watch(ctx, wake) })
				if b.Waiting != nil {
					listeners.Go(func() {
						b.SendBack(ctx, wake, func(err error) { report("cannot send back a message that is due", t.Name, err) })
					})
				}
			} else if t.Queue.UseNotify {
				queues, names[t.Queue] = append(queues, t.Queue), append(names[t.Queue], t.Name)
			}
		}
		if len(queues) > 0 {
			listeners.Go(func() {
				db.Listen(ctx, queues, func(q config.Queue) {
					for _, name := range names[q] {
						wake(name)
					}
				}, func(err error) { report("cannot listen, so polling only", "", err) })
			})
		}
	}
	listeners.Wait()
}

// Join enters a worker in the fleet of each transport's home.
func (s *Set) Join(member transport.Member, transports []*config.Transport) []transport.Membership {
	for _, t := range transports {
		if b := s.brokers[t.Name]; b != nil {
			if driver, ok := b.Driver.(broker.Joiner); ok {
				driver.Join(member)
			}
		}
	}
	var memberships []transport.Membership
	groups := s.byHome(transports)
	homes := len(groups)
	for _, db := range s.stores {
		if db.HasLimiter() && groups[db] == nil { // a permit counts only while its worker is known to be alive
			groups[db] = []*config.Transport{}
		}
	}
	for db, group := range groups {
		claims := db.NoteClaims(member, group, homes > 1)
		memberships = append(memberships, fleet.Join(db.DB, member, group, claims))
	}
	return memberships
}
