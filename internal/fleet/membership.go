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
  INSERT INTO msgctl.workers AS w (id, queues, host, pid, transports, timeout, concurrency, rate, epochs, wary_until)
  VALUES ($1, $3::text[], $4, $5, $6::text[], $7, $8, $9, coalesce($11, (TABLE current)), ` + firstWarySQL + `)
  ON CONFLICT (id) DO UPDATE SET ` + beatAgainSQL + `, rate = excluded.rate, epochs = excluded.epochs, wary_until = ` + waryAgainSQL + `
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

	conn         *pgx.Conn // reserved for heartbeats
	status       string    // that its row had at the last heartbeat
	notedRunning bool      // its row may list something
}

// Join returns a worker's membership of a database's fleet, which begins with the first heartbeat.
func Join(db *pg.DB, member transport.Member, transports []*config.Transport, claims Claims) *Membership {
	p := &Membership{claims: claims, db: db, member: member, transports: transports}
	p.epochs.watch(transports)
	return p
}

// Recover implements transport.Membership.
func (p *Membership) Recover(ctx context.Context) (int, error) { return p.claims.Recover(ctx) }

// Has implements transport.Membership.
func (p *Membership) Has(t *config.Transport) bool { return slices.Contains(p.transports, t) }

// Beat implements transport.Membership.
func (p *Membership) Beat(ctx context.Context, heartbeat transport.Heartbeat) (transport.Instructions, error) {
	told, err := p.beat(ctx, heartbeat)
	err = p.db.ExplainSchema(err)
	if err != nil {
		p.epochs.doubt()
	}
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
	var paused []string
	keys := []string{}
	for _, t := range p.transports {
		keys = append(keys, Key(t))
	}
	m, e := p.member, &p.epochs
	var lacksRelease, wasDead, agreed bool
	var current []string
	row := p.conn.QueryRow(ctx, beatSQL, m.ID, p.claims.Tables(), keys, m.Host, m.PID, m.Transports, m.Timeout,
		heartbeat.Concurrency, heartbeat.Rate, e.tables, e.checked(), e.guardedQueues, e.guardedTables)
	if err := row.Scan(&told.Stop, &p.status, &paused, &told.Recover, &lacksRelease, &wasDead, &current, &agreed); err != nil {
		return told, err
	}
	told.Reconcile = e.see(current, wasDead) || p.claims.HasStrayPermits()
	if agreed {
		p.claims.Agree(current)
	}
	if lacksRelease {
		_, _ = p.conn.Exec(ctx, noteReleaseSQL, m.ID, m.Directory, m.Version) // the values are only for display, so an error is ignored
	}
	p.noteRunning(ctx, heartbeat.Running)
	for _, key := range paused {
		told.Paused = append(told.Paused, p.transports[slices.Index(keys, key)].Name)
	}
	return told, nil
}

// Leave implements transport.Membership.
func (p *Membership) Leave(ctx context.Context) {
	statement := leaveSQL
	if p.claims.HoldsAny() {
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
