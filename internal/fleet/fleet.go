// Package fleet tracks msgctl's workers by their heartbeats, and lists and steers them, through the databases that
// they consume from. Of Symfony's own workers, it knows only those that msgctl supervises.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/config"
	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

// listSQL keeps a silent worker in view until its claims have been recovered.
const listSQL = `
SELECT id, host, pid, transports, concurrency, rate, started_at, seen_at AS last_seen, now() - seen_at AS silence,
  CASE WHEN now() - seen_at > timeout THEN 'silent' WHEN stop_requested OR status::jsonb ? 'stopping' THEN 'stopping'
    WHEN status::jsonb ? 'failure' THEN 'failing' WHEN concurrency = 0 THEN 'standby'
    WHEN cardinality(queues) > 0 AND queues::text[] <@ ARRAY(` + PausedSQL + `) THEN 'paused' ELSE 'running' END AS state,
  coalesce(status, '{}')::json AS status,
  coalesce(directory, '') AS directory, coalesce(version, '') AS version, coalesce(running, '[]')::json AS running
FROM msgctl.workers w
WHERE (now() - seen_at <= timeout OR EXISTS (SELECT FROM msgctl.claims WHERE worker = w.id))
  AND ($1::text[] IS NULL OR queues::text[] && $1)
ORDER BY host, started_at`

// stopSQL marks silent workers too, so that one which comes back still stops. A msgctl process and its Symfony workers stop together.
const stopSQL = `
WITH asked AS (
  UPDATE msgctl.workers SET stop_requested = true
  WHERE split_part(id, '/', 1) IN (
    SELECT split_part(id, '/', 1) FROM msgctl.workers WHERE queues::text[] && coalesce($1::text[], queues::text[]))
  RETURNING id, seen_at, timeout)
SELECT id FROM asked WHERE now() - seen_at <= timeout`

const beginSQL = `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '10s'`

// Worker is one msgctl process, or one of the Symfony workers that it supervises.
type Worker struct {
	ID, Host   string
	PID        int
	Transports []string
	Activity
	StartedAt, LastSeen time.Time
	Silence             time.Duration
	State               string // running, paused, standby, failing, stopping or silent
	Directory, Version  string // empty if they are not known
}

// Activity is what a worker's last heartbeat said.
type Activity struct {
	Concurrency int
	Rate        float64             // messages a second, over the last few seconds
	Running     []transport.Running // at its last heartbeat
	Status      transport.WorkerStatus
}

// Process returns the id of the msgctl process, which for a Symfony worker is its supervisor.
func (w Worker) Process() string {
	id, _, _ := strings.Cut(w.ID, "/")
	return id
}

// IsSymfony reports whether it is a messenger:consume.
func (w Worker) IsSymfony() bool { return w.Process() != w.ID }

// Homes opens the databases in which workers are known.
type Homes interface {
	DB(connection string) (*pg.DB, error)
	Home(*config.Transport) (*pg.DB, error)
	Open(*config.Transport) (transport.Transport, error)
}

// Fleet is the workers of some transports, or of all.
type Fleet struct {
	// queues are the keys of the transports in each database, or nil for all of them.
	queues map[*pg.DB][]string
	dbs    []*pg.DB
}

// Of returns the workers that consume any of the transports, or all workers if none is given.
func Of(cfg *config.Config, set Homes, transports []*config.Transport) (*Fleet, error) {
	f := &Fleet{queues: map[*pg.DB][]string{}}
	all := len(transports) == 0
	if all {
		transports = slices.DeleteFunc(slices.Clone(cfg.Transports), func(t *config.Transport) bool {
			return (t.InProcess() || t.Err != nil) && !cfg.LeftToSymfony(t)
		})
	}
	if len(transports) == 0 {
		db, err := set.DB(cfg.DefaultConnection)
		f.dbs = append(f.dbs, db)
		return f, err
	}
	for _, t := range transports {
		key := Key(t)
		if home := cfg.FleetHome(); cfg.LeftToSymfony(t) && home != nil {
			key, t = symfonyKey(home, t), home
		}
		db, err := database(set, t)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(f.dbs, db) {
			f.dbs = append(f.dbs, db)
		}
		if !all {
			f.queues[db] = append(f.queues[db], key)
		}
	}
	return f, nil
}

func database(set Homes, t *config.Transport) (*pg.DB, error) {
	if _, err := set.Open(t); err != nil {
		return nil, err
	}
	return set.Home(t)
}

func transact(ctx context.Context, db *pg.DB, fn func(pgx.Tx) error) error {
	return db.Transact(ctx, beginSQL, func(tx pgx.Tx) error { return db.ExplainSchema(fn(tx)) })
}

// collect runs a query in each database. A worker that consumes from several counts once.
// One database that fails does not keep the query from the others.
func collect[T any](ctx context.Context, f *Fleet, sql string, scan pgx.RowToFunc[T], id func(T) string) ([]T, error) {
	var all []T
	var failure error
	seen := map[string]bool{}
	for _, db := range f.dbs {
		err := transact(ctx, db, func(tx pgx.Tx) error {
			rows, _ := tx.Query(ctx, sql, f.queues[db])
			found, err := pgx.CollectRows(rows, scan)
			for _, item := range found {
				if !seen[id(item)] {
					all, seen[id(item)] = append(all, item), true
				}
			}
			return err
		})
		failure = cmp.Or(failure, err)
	}
	return all, failure
}

// List returns the workers, by host.
func (f *Fleet) List(ctx context.Context) ([]Worker, error) {
	return collect(ctx, f, listSQL, pgx.RowToStructByName[Worker], func(w Worker) string { return w.ID })
}

// Stop asks the workers that run now to stop as on SIGTERM, and returns the id of each msgctl process.
func (f *Fleet) Stop(ctx context.Context) ([]string, error) {
	process := func(id string) string { return Worker{ID: id}.Process() }
	ids, err := collect(ctx, f, stopSQL, pgx.RowTo[string], process)
	for i := range ids {
		ids[i] = process(ids[i])
	}
	return ids, err
}

// Wait returns once no worker is awaited any longer. If ctx ends first, it returns
// those that are. A worker that has fallen silent counts as ended. An outage is waited out.
func (f *Fleet) Wait(ctx context.Context, isAwaited func(Worker) bool) (left []Worker, err error) {
	const interval = 100 * time.Millisecond
	for all := (&Fleet{dbs: f.dbs}); ; {
		workers, listErr := all.List(ctx)
		if listErr == nil {
			left = slices.DeleteFunc(workers, func(w Worker) bool { return w.State == "silent" || !isAwaited(w) })
		} else if ctx.Err() == nil && !errors.Is(listErr, transport.ErrUnreachable) {
			return nil, listErr
		}
		if ctx.Err() == nil || len(left) == 0 {
			err = listErr
		}
		if err == nil && len(left) == 0 || ctx.Err() != nil {
			return left, err
		}
		select {
		case <-ctx.Done():
		case <-time.After(interval):
		}
	}
}

// Failing describes the workers whose process does not stay up, of the named transports or of all.
func (f *Fleet) Failing(ctx context.Context, names []string) (failures []string, err error) {
	workers, err := (&Fleet{dbs: f.dbs}).List(ctx)
	for _, w := range workers {
		isNamed := slices.ContainsFunc(w.Transports, func(name string) bool { return slices.Contains(names, name) })
		if w.State == "failing" && (isNamed || len(names) == 0 || len(w.Transports) == 0) {
			failures = append(failures, w.Failure())
		}
	}
	return failures, err
}

// Failure describes a worker whose state is failing.
func (w Worker) Failure() string {
	transports := cmp.Or(strings.Join(w.Transports, " "), "all transports")
	return fmt.Sprintf("the worker of %s on %s is failing: %s", transports, w.Host, w.Status.Failure)
}
