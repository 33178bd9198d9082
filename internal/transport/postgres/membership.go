package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"msgctl/internal/config"
	"msgctl/internal/transport"
)

// beatSQL restarts this worker's steady_since after a gap in its heartbeats, whether the fault was ours or the database's. It
// also sets the steady_since of any worker that it finds silent, so that a later worker knows when the silence was first seen.
const beatSQL = `
WITH beat AS (
  INSERT INTO msgctl.workers AS w (id, queues, host, pid, transports, timeout, concurrency, rate)
  VALUES ($1, $3::text[], $4, $5, $6::text[], $7, $8, $9)
  ON CONFLICT (id) DO UPDATE SET seen_at = now(), concurrency = excluded.concurrency, rate = excluded.rate,
    steady_since = CASE WHEN now() - w.seen_at > w.timeout / 3 THEN now() ELSE w.steady_since END
  RETURNING stop_requested, version IS NULL AS lacks_release),
silent AS (
  UPDATE msgctl.workers SET steady_since = now() WHERE id IN (
    SELECT id FROM msgctl.workers w WHERE id <> $1 AND now() - seen_at > timeout / 3 AND steady_since <= greatest(seen_at, pg_postmaster_start_time())
      AND EXISTS (SELECT FROM msgctl.claims WHERE worker = w.id) FOR UPDATE SKIP LOCKED))
SELECT stop_requested, lacks_release, EXISTS (SELECT ` + abandonedSQL + `), ARRAY(SELECT queue FROM msgctl.pauses WHERE queue = ANY($3) ORDER BY 1) FROM beat`

// NoteReleaseSQL takes a worker's id, directory and version.
const NoteReleaseSQL = `UPDATE msgctl.workers SET directory = $2, version = $3 WHERE id = $1`

const leaveSQL = `WITH gone AS (DELETE FROM msgctl.workers WHERE id = $1) DELETE FROM msgctl.claims WHERE worker = $1`

// leaveClaimsSQL leaves the claims for another worker to recover. It
// clears "alone", so that no message is blamed for killing this worker.
const leaveClaimsSQL = `UPDATE msgctl.claims SET alone = false WHERE worker = $1`

// QueueKey names a queue in the msgctl schema. It is stored, so it must never change.
func QueueKey(q config.Queue) string { return q.Table.Key() + "/" + q.Name }

// FleetKey is QueueKey for a transport of any kind.
func FleetKey(t *config.Transport) string {
	if t.Kind == config.Doctrine {
		return QueueKey(t.Queue)
	}
	return "transport/" + t.Name
}

// membership implements transport.Membership.
type membership struct {
	db         *DB
	member     transport.Member
	transports []*config.Transport
	queues     []config.Queue // of those that are in this database
	// onlyTable is set if the worker consumes one table in all, so that what it held can be counted.
	onlyTable bool

	conn         *pgx.Conn // reserved for heartbeats
	notedRunning bool      // its row may list something
	mu           sync.Mutex
	held         map[*receipt][2]uint32 // the versions that each row may have
}

// Join returns a worker's membership of this database's fleet, which begins with the
// first heartbeat. elsewhere says whether the worker consumes from other databases too.
func (db *DB) Join(member transport.Member, transports []*config.Transport, elsewhere bool) transport.Membership {
	p := &membership{db: db, member: member, transports: transports, held: map[*receipt][2]uint32{}, onlyTable: !elsewhere}
	for _, t := range transports {
		if t.Kind == config.Doctrine {
			p.queues = append(p.queues, t.Queue)
		}
		p.onlyTable = p.onlyTable && t.Kind == config.Doctrine && t.Queue.Table.Key() == p.queues[0].Table.Key()
	}
	db.membership = p
	return p
}

func (p *membership) Has(t *config.Transport) bool { return slices.Contains(p.transports, t) }

func (p *membership) tables() []string {
	var keys []string
	for _, q := range p.queues {
		keys = append(keys, q.Table.Key())
	}
	return keys
}

func (p *membership) Beat(ctx context.Context, heartbeat transport.Heartbeat) (transport.Instructions, error) {
	told, err := p.beat(ctx, heartbeat)
	if lacksFleet(err) {
		return told, NoFleet(p.db.Database(), err)
	} else if err != nil {
		p.disconnect() // the next one may reach another server, such as a new primary
	}
	return told, explain(p.db.Database(), err)
}

func (p *membership) beat(ctx context.Context, heartbeat transport.Heartbeat) (told transport.Instructions, err error) {
	if p.conn == nil {
		if p.conn, err = pgx.ConnectConfig(ctx, p.db.pool.Config().ConnConfig); err != nil {
			return told, err
		}
	}
	var keys, paused []string
	for _, t := range p.transports {
		keys = append(keys, FleetKey(t))
	}
	m, lacksRelease := p.member, false
	err = p.conn.QueryRow(ctx, beatSQL, m.ID, p.tables(), keys, m.Host, m.PID, m.Transports, m.Timeout, heartbeat.Concurrency, heartbeat.Rate).
		Scan(&told.Stop, &lacksRelease, &told.Recover, &paused)
	if lacksRelease {
		_, _ = p.conn.Exec(ctx, NoteReleaseSQL, m.ID, m.Directory, m.Version) // the values are only for display, so an error is ignored
	}
	if err == nil {
		p.noteRunning(ctx, heartbeat.Running)
	}
	for _, key := range paused {
		told.Paused = append(told.Paused, p.transports[slices.Index(keys, key)].Name)
	}
	return told, err
}

func (p *membership) Leave(ctx context.Context) {
	statement := leaveSQL
	if len(p.held) > 0 {
		statement = leaveClaimsSQL
	}
	// The stop may have cut a heartbeat short, and closed its connection.
	p.disconnect()
	_, _ = p.db.pool.Exec(ctx, statement, p.member.ID) // if this fails, we look dead
}

func (p *membership) disconnect() {
	if p.conn != nil {
		_ = within(context.Background(), time.Second, p.conn.Close)
		p.conn = nil
	}
}

func lacksFleet(err error) bool {
	return slices.Contains([]string{undefinedTable, undefinedSchema, insufficientPrivilege}, SQLState(err))
}

// NoFleet rewrites the error of a statement on the msgctl schema as
// transport.ErrNoFleet, if the schema or a grant is missing.
func NoFleet(db config.Database, err error) error {
	if !lacksFleet(err) {
		return err
	}
	text := fmt.Sprintf("the msgctl schema in %s is missing or out of date: run msgctl setup-transports", db)
	if SQLState(err) == insufficientPrivilege {
		pgErr, _ := errors.AsType[*pgconn.PgError](err)
		text = fmt.Sprintf("%s in %s: grant the role USAGE on the schema msgctl, and the rights on its tables that docs/reference/database.md lists",
			pgErr.Message, db)
	}
	return &explained{text: text, causes: []error{transport.ErrNoFleet}}
}
