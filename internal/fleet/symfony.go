package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/config"
	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

// takeTurnsSQL makes the workers of one schedule run symfonyBeatSQL one after the other.
// The lock ends with the transaction, so it works behind a pooler too.
const takeTurnsSQL = `SELECT pg_advisory_xact_lock(hashtextextended($1, 0))`

// symfonyBeatSQL writes a worker's heartbeat. It sets the concurrency to 1 if the worker wants to run ($7), unless the
// worker is for a schedule ($8) that another living worker runs already. Otherwise it sets the concurrency to 0.
const symfonyBeatSQL = `
WITH me AS (
  INSERT INTO msgctl.workers AS w (id, queues, host, pid, transports, timeout, rate, status, concurrency)
  VALUES ($1, $2::text[], $3, $4, $5::text[], $6, 0, $9, ($7 AND NOT ($8 AND EXISTS (
    SELECT FROM msgctl.workers w WHERE id <> $1 AND queues::text[] && $2 AND concurrency > 0 AND ` + aliveSQL + `)))::int)
  ON CONFLICT (id) DO UPDATE SET ` + beatAgainSQL + `, pid = excluded.pid, status = excluded.status
  RETURNING *),` + judgeSQL + `
SELECT concurrency > 0, stop_requested, version IS NULL FROM me`

// symfonyKey names a transport that is left to Symfony.
// Applications that share a database may each have a scheduler_default, so it includes the home queue.
func symfonyKey(home, t *config.Transport) string {
	return "symfony/" + QueueKey(home.Queue) + "/" + t.Name
}

// SymfonyMember is the place of a supervised Symfony worker in the fleet. Its id is its supervisor's, a slash, and a number.
type SymfonyMember struct {
	transport.Member
	db       *pg.DB
	keys     []string
	schedule bool
}

// SymfonyHome returns the database and the queue where the Symfony workers of some transports are known, and checks that they can be.
// Both are nil if the settings have no database. A schedule is then refused, because it would tick in every worker.
func SymfonyHome(ctx context.Context, cfg *config.Config, set Homes, transports []*config.Transport) (*pg.DB, *config.Transport, error) {
	home := cfg.FleetHome()
	if home == nil {
		if i := slices.IndexFunc(transports, (*config.Transport).TakesTurns); i >= 0 {
			return nil, nil, fmt.Errorf("without a PostgreSQL database, nothing keeps the schedule %q from ticking in other workers too: "+
				"set database_url, or run it with messenger:consume", transports[i].Name)
		}
		return nil, nil, nil
	}
	db, err := set.DB(home.Queue.Connection)
	if err != nil {
		return nil, nil, err
	}
	if err := Check(ctx, db); err != nil && !errors.Is(err, transport.ErrUnreachable) { // a schedule waits for its database
		return nil, nil, err
	}
	return db, home, nil
}

// JoinAsSymfony returns the place of a worker for one schedule, or for any number of other transports. It does not connect.
func JoinAsSymfony(db *pg.DB, home *config.Transport, member transport.Member, transports []*config.Transport) *SymfonyMember {
	m := &SymfonyMember{Member: member, db: db, schedule: transports[0].TakesTurns()}
	for _, t := range transports {
		m.keys, m.Transports = append(m.keys, symfonyKey(home, t)), append(m.Transports, t.Name)
	}
	return m
}

// Beat reports whether a worker that wants to run may do so for its Timeout, and whether it has been asked to stop.
func (m *SymfonyMember) Beat(ctx context.Context, pid int, wantsToRun bool, failure string) (mayRun, stop bool, err error) {
	status := statusText(transport.WorkerStatus{Failure: failure})
	err = m.db.Write(ctx, func(ctx context.Context, tx pgx.Tx) error {
		lacksRelease := false
		_, err := tx.Exec(ctx, takeTurnsSQL, m.keys[0])
		if err == nil {
			err = tx.QueryRow(ctx, symfonyBeatSQL, m.ID, m.keys, m.Host, pid, m.Transports, m.Timeout, wantsToRun, m.schedule, status).
				Scan(&mayRun, &stop, &lacksRelease)
		}
		if lacksRelease {
			_, err = tx.Exec(ctx, noteReleaseSQL, m.ID, m.Directory, m.Version)
		}
		return m.db.ExplainSchema(err)
	})
	return mayRun, stop, err
}

// Leave lets another worker take a schedule over at once.
func (m *SymfonyMember) Leave(ctx context.Context) {
	_ = transact(ctx, m.db, func(tx pgx.Tx) error { // if this fails, the worker counts as dead after its timeout
		_, err := tx.Exec(ctx, dropWorkerSQL, m.ID)
		return err
	})
}
