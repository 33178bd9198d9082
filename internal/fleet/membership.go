package fleet

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/config"
	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

// AbandonedSQL finds the notes c of dead workers on the tables $2. A worker's silence counts only while the
// heartbeats of worker $1 were getting through, or an outage would make every worker look dead. If worker $1
// has not run for long enough, the heartbeats of the earlier worker that found the owner silent count too.
const AbandonedSQL = `
FROM msgctl.claims c JOIN msgctl.workers me ON me.id = $1 LEFT JOIN msgctl.workers owner ON owner.id = c.worker
WHERE c.worker <> me.id AND c.table_name = ANY($2) AND me.seen_at >= now() - me.timeout / 3
  AND greatest(c.noted_at, owner.seen_at, CASE
    WHEN me.steady_since = me.started_at AND owner.steady_since > greatest(owner.seen_at, pg_postmaster_start_time())
    THEN least(me.steady_since, owner.steady_since - c.timeout / 2) ELSE me.steady_since END) < now() - greatest(c.timeout, me.timeout)`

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
    SELECT id FROM msgctl.workers w WHERE id <> $1 AND now() - seen_at > timeout / 3
      AND steady_since <= greatest(seen_at, pg_postmaster_start_time())
      AND EXISTS (SELECT FROM msgctl.claims WHERE worker = w.id) FOR UPDATE SKIP LOCKED))
SELECT stop_requested, lacks_release, EXISTS (SELECT ` + AbandonedSQL +
	`), ARRAY(SELECT queue FROM msgctl.pauses WHERE queue = ANY($3) ORDER BY 1) FROM beat`

// noteReleaseSQL takes a worker's id, directory and version.
const noteReleaseSQL = `UPDATE msgctl.workers SET directory = $2, version = $3 WHERE id = $1`

const leaveSQL = `WITH gone AS (DELETE FROM msgctl.workers WHERE id = $1) DELETE FROM msgctl.claims WHERE worker = $1`

// leaveClaimsSQL leaves the claims for another worker to recover. It
// clears "alone", so that no message is blamed for killing this worker.
const leaveClaimsSQL = `UPDATE msgctl.claims SET alone = false WHERE worker = $1`

// QueueKey names a queue in the msgctl schema. It is stored, so it must never change.
func QueueKey(q config.Queue) string { return q.Table.Key() + "/" + q.Name }

// Key is QueueKey for a transport of any kind.
func Key(t *config.Transport) string {
	if t.Kind == config.Doctrine {
		return QueueKey(t.Queue)
	}
	return "transport/" + t.Name
}

// Claims is the rows that a worker holds in one database.
type Claims interface {
	// Tables returns the keys of the tables that the worker consumes there.
	Tables() []string
	HoldsAny() bool
	// Recover releases the rows of dead workers in those tables, and says how many.
	Recover(ctx context.Context) (int, error)
}

// Membership implements transport.Membership.
type Membership struct {
	Claims
	db         *pg.DB
	member     transport.Member
	transports []*config.Transport

	conn         *pgx.Conn // reserved for heartbeats
	notedRunning bool      // its row may list something
}

// Join returns a worker's membership of a database's fleet, which begins with the first heartbeat.
func Join(db *pg.DB, member transport.Member, transports []*config.Transport, claims Claims) *Membership {
	return &Membership{Claims: claims, db: db, member: member, transports: transports}
}

// Has implements transport.Membership.
func (p *Membership) Has(t *config.Transport) bool { return slices.Contains(p.transports, t) }

// Beat implements transport.Membership.
func (p *Membership) Beat(ctx context.Context, heartbeat transport.Heartbeat) (transport.Instructions, error) {
	told, err := p.beat(ctx, heartbeat)
	err = p.db.ExplainSchema(err)
	if err != nil && !errors.Is(err, transport.ErrNoFleet) {
		p.disconnect() // the next one may reach another server, such as a new primary
	}
	return told, p.db.Explain(err)
}

func (p *Membership) beat(ctx context.Context, heartbeat transport.Heartbeat) (told transport.Instructions, err error) {
	if p.conn == nil {
		p.conn, err = p.db.Connect(ctx)
		if err != nil {
			return told, err
		}
	}
	var keys, paused []string
	for _, t := range p.transports {
		keys = append(keys, Key(t))
	}
	m, lacksRelease := p.member, false
	err = p.conn.QueryRow(ctx, beatSQL, m.ID, p.Tables(), keys, m.Host, m.PID, m.Transports, m.Timeout, heartbeat.Concurrency, heartbeat.Rate).
		Scan(&told.Stop, &lacksRelease, &told.Recover, &paused)
	if lacksRelease {
		_, _ = p.conn.Exec(ctx, noteReleaseSQL, m.ID, m.Directory, m.Version) // the values are only for display, so an error is ignored
	}
	if err == nil {
		p.noteRunning(ctx, heartbeat.Running)
	}
	for _, key := range paused {
		told.Paused = append(told.Paused, p.transports[slices.Index(keys, key)].Name)
	}
	return told, err
}

// Leave implements transport.Membership.
func (p *Membership) Leave(ctx context.Context) {
	statement := leaveSQL
	if p.HoldsAny() {
		statement = leaveClaimsSQL
	}
	// The stop may have cut a heartbeat short, and closed its connection.
	p.disconnect()
	_ = p.db.Exec(ctx, statement, p.member.ID) // if this fails, we look dead
}

func (p *Membership) disconnect() {
	if p.conn != nil {
		pg.Disconnect(p.conn)
		p.conn = nil
	}
}
