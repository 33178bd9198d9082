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

// beatSQL writes a worker's heartbeat, judges the others, and returns the worker's instructions. $2 has the keys of its tables.
var beatSQL = `
WITH current AS (` + epochsSQL + `),
me AS (
  INSERT INTO msgctl.workers AS w (id, queues, host, pid, transports, timeout, concurrency, rate, running, epochs, wary_until)
  VALUES ($1, $3::text[], $4, $5, $6::text[], $7, $8, $9, $14, coalesce($11, (TABLE current)), ` + firstWarySQL + `)
  ON CONFLICT (id) DO UPDATE SET ` + beatAgainSQL + `, rate = excluded.rate, running = excluded.running,
    epochs = excluded.epochs, wary_until = ` + waryAgainSQL + `
  RETURNING *),` + judgeSQL + `
SELECT stop_requested, coalesce(status, ''), ARRAY(` + PausedSQL + ` AND queue = ANY($3) ORDER BY 1),
  EXISTS (SELECT FROM judged WHERE dead) OR EXISTS (SELECT FROM msgctl.claims c WHERE c.table_name = ANY($2) AND ` + AbandonedSQL + `),
  version IS NULL, id <> ALL(` + LivingSQL + `), (TABLE current), ` + agreedSQL + ` FROM me`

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
	// Reconcile makes the worker's notes and permits say what it holds. It releases the rows that only those notes had, and says how many.
	Reconcile(ctx context.Context) (int, error)
	// HasStrayPermits reports whether the end of a permit could not be written.
	HasStrayPermits() bool
	// Agree lets the transports that have an order or a limit give out messages in these epochs.
	Agree(epochs []string)
}

// Membership implements transport.Membership.
type Membership struct {
	claims     Claims
	epochs     epochs
	db         *pg.DB
	member     transport.Member
	transports []*config.Transport

	conn   *pgx.Conn // reserved for heartbeats
	status string    // that its row had at the last heartbeat
}

// Join returns a worker's membership of a database's fleet, which begins with the first heartbeat.
func Join(db *pg.DB, member transport.Member, transports []*config.Transport, claims Claims) *Membership {
	m := &Membership{claims: claims, db: db, member: member, transports: transports}
	m.epochs.watch(transports)
	return m
}

// Recover implements transport.Membership.
func (m *Membership) Recover(ctx context.Context) (int, error) { return m.claims.Recover(ctx) }

// Has implements transport.Membership.
func (m *Membership) Has(t *config.Transport) bool { return slices.Contains(m.transports, t) }

// Beat implements transport.Membership.
func (m *Membership) Beat(ctx context.Context, heartbeat transport.Heartbeat) (transport.Instructions, error) {
	told, err := m.beat(ctx, heartbeat)
	err = m.db.ExplainSchema(err)
	if err != nil {
		m.epochs.doubt()
	}
	if err != nil && !errors.Is(err, transport.ErrNoFleet) {
		m.disconnect() // the next one may reach another server, such as a new primary
	}
	return told, m.db.Explain(err)
}

func (m *Membership) beat(ctx context.Context, heartbeat transport.Heartbeat) (told transport.Instructions, err error) {
	if m.conn == nil {
		m.conn, err = m.db.Connect(ctx)
		if err != nil {
			return told, err
		}
	}
	var paused []string
	keys := []string{}
	for _, t := range m.transports {
		keys = append(keys, Key(t))
	}
	member, e := m.member, &m.epochs
	var lacksRelease, wasDead, agreed bool
	var current []string
	row := m.conn.QueryRow(ctx, beatSQL, member.ID, m.claims.Tables(), keys, member.Host, member.PID, member.Transports, member.Timeout,
		heartbeat.Concurrency, heartbeat.Rate, e.tables, e.checked(), e.guardedQueues, e.guardedTables, runningText(heartbeat.Running))
	if err := row.Scan(&told.Stop, &m.status, &paused, &told.Recover, &lacksRelease, &wasDead, &current, &agreed); err != nil {
		return told, err
	}
	told.Reconcile = e.see(current, wasDead) || m.claims.HasStrayPermits()
	if agreed {
		m.claims.Agree(current)
	}
	if lacksRelease {
		// The values are only for display, so an error is ignored.
		_, _ = m.conn.Exec(ctx, noteReleaseSQL, member.ID, member.Directory, member.Version)
	}
	for _, key := range paused {
		told.Paused = append(told.Paused, m.transports[slices.Index(keys, key)].Name)
	}
	return told, nil
}

// Leave implements transport.Membership.
func (m *Membership) Leave(ctx context.Context) {
	statement := leaveSQL
	if m.claims.HoldsAny() {
		statement = leaveClaimsSQL
	}
	// The stop may have cut a heartbeat short, and closed its connection.
	m.disconnect()
	_ = m.db.Exec(ctx, statement, m.member.ID) // if this fails, we look dead
}

func (m *Membership) disconnect() {
	if m.conn != nil {
		pg.Disconnect(m.conn)
		m.conn = nil
	}
}
