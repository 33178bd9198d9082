package postgres

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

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
  RETURNING stop_requested, ` + LacksReleaseSQL + ` AS lacks_release, to_jsonb(w) ? 'running' AS shows_running),
silent AS (
  UPDATE msgctl.workers SET steady_since = now() WHERE id IN (
    SELECT id FROM msgctl.workers w WHERE id <> $1 AND now() - seen_at > timeout / 3 AND steady_since <= greatest(seen_at, pg_postmaster_start_time())
      AND EXISTS (SELECT FROM msgctl.claims WHERE worker = w.id) FOR UPDATE SKIP LOCKED))
SELECT stop_requested, lacks_release, shows_running, EXISTS (SELECT ` + abandonedSQL + `), ARRAY(SELECT queue FROM msgctl.pauses WHERE queue = ANY($3) ORDER BY 1) FROM beat`

// LacksReleaseSQL is true of a worker's row w if NoteReleaseSQL has yet to fill it in.
// It is false in a schema that lacks those columns, where a worker does without them.
const LacksReleaseSQL = `to_jsonb(w) @> '{"version": null}'`

// NoteReleaseSQL takes a worker's id, directory and version.
const NoteReleaseSQL = `UPDATE msgctl.workers SET directory = $2, version = $3 WHERE id = $1`

// tryFleetSQL touches no row, but meets every check of privileges that claims will.
const tryFleetSQL = `
INSERT INTO msgctl.claims SELECT * FROM msgctl.claims WHERE false; UPDATE msgctl.claims SET timeout = timeout WHERE false;
INSERT INTO msgctl.suspects SELECT * FROM msgctl.suspects WHERE false; UPDATE msgctl.suspects SET blamed = 0 WHERE false;
DELETE FROM msgctl.claims WHERE false; DELETE FROM msgctl.suspects WHERE false; DELETE FROM msgctl.workers WHERE false;
SELECT FROM msgctl.pauses WHERE false; UPDATE msgctl.workers SET rate = rate WHERE false; INSERT INTO msgctl.workers SELECT * FROM msgctl.workers WHERE false`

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

	conn         *pgx.Conn   // reserved for heartbeats
	notedRunning bool        // its row may list something
	probed       atomic.Bool // active is known
	active       atomic.Bool // the msgctl schema is usable

	mu   sync.Mutex
	held map[*receipt][2]uint32 // the versions that each row may have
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

func (p *membership) isActive() bool { return p != nil && p.active.Load() }

func (p *membership) tables() []string {
	var keys []string
	for _, q := range p.queues {
		keys = append(keys, q.Table.Key())
	}
	return keys
}

// probe finds out whether the msgctl schema is usable. It goes through the
// pool, so that pauses and notes hold even if no heartbeat can connect.
func (p *membership) probe(ctx context.Context) error {
	_, err := p.db.pool.Exec(ctx, tryFleetSQL)
	if err == nil || lacksFleet(err) {
		p.active.Store(err == nil)
		p.probed.Store(true)
	}
	return err
}

// ensureProbed keeps a claim from going ahead while it is unknown whether its queue is paused.
func (p *membership) ensureProbed(ctx context.Context) error {
	if p == nil || p.probed.Load() {
		return nil
	}
	if err := p.db.patiently(ctx, 0, p.probe); !lacksFleet(err) {
		return explain(p.db.Database(), err)
	}
	return nil
}

func (p *membership) Beat(ctx context.Context, heartbeat transport.Heartbeat) (transport.Instructions, error) {
	told, err := p.beat(ctx, heartbeat)
	if lacksFleet(err) {
		p.active.Store(false)
		return told, NoFleet(p.db.Database(), err)
	} else if err != nil {
		p.disconnect() // the next one may reach another server, such as a new primary
	}
	return told, explain(p.db.Database(), err)
}

func (p *membership) beat(ctx context.Context, heartbeat transport.Heartbeat) (told transport.Instructions, err error) {
	if !p.active.Load() {
		if err := p.probe(ctx); err != nil {
			return told, err
		}
	}
	if p.conn == nil {
		if p.conn, err = pgx.ConnectConfig(ctx, p.db.pool.Config().ConnConfig); err != nil {
			return told, err
		}
	}
	var keys, paused []string
	for _, t := range p.transports {
		keys = append(keys, FleetKey(t))
	}
	m, lacksRelease, showsRunning := p.member, false, false
	err = p.conn.QueryRow(ctx, beatSQL, m.ID, p.tables(), keys, m.Host, m.PID, m.Transports, m.Timeout, heartbeat.Concurrency, heartbeat.Rate).
		Scan(&told.Stop, &lacksRelease, &showsRunning, &told.Recover, &paused)
	if lacksRelease {
		_, _ = p.conn.Exec(ctx, NoteReleaseSQL, m.ID, m.Directory, m.Version) // the values are only for display, so an error is ignored
	}
	if showsRunning {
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
	if p.isActive() {
		_, _ = p.db.pool.Exec(ctx, statement, p.member.ID) // if this fails, we look dead
	}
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
		text = explain(db, err).Error()
	}
	return &explained{text: text, causes: []error{transport.ErrNoFleet}}
}
