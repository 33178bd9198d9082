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

// beatSQL restarts steady_since after a gap, whether the fault was ours or the database's.
const beatSQL = `
WITH beat AS (
  INSERT INTO msgctl.workers AS w (id, queues, host, pid, transports, timeout, concurrency, rate)
  VALUES ($1, $3::text[], $4, $5, $6::text[], $7, $8, $9)
  ON CONFLICT (id) DO UPDATE SET seen_at = now(), concurrency = excluded.concurrency, rate = excluded.rate,
    steady_since = CASE WHEN now() - w.seen_at > w.timeout / 3 THEN now() ELSE w.steady_since END
  RETURNING stop_requested)
SELECT stop_requested, EXISTS (SELECT ` + abandonedSQL + `), ARRAY(SELECT queue FROM msgctl.pauses WHERE queue = ANY($3) ORDER BY 1) FROM beat`

// tryFleetSQL touches no row, but meets every check of privileges that claims will.
const tryFleetSQL = `
INSERT INTO msgctl.claims SELECT * FROM msgctl.claims WHERE false; UPDATE msgctl.claims SET timeout = timeout WHERE false;
INSERT INTO msgctl.suspects SELECT * FROM msgctl.suspects WHERE false; UPDATE msgctl.suspects SET blamed = 0 WHERE false;
DELETE FROM msgctl.claims WHERE false; DELETE FROM msgctl.suspects WHERE false; DELETE FROM msgctl.workers WHERE false;
SELECT FROM msgctl.pauses WHERE false; UPDATE msgctl.workers SET rate = rate WHERE false; INSERT INTO msgctl.workers SELECT * FROM msgctl.workers WHERE false`

const leaveSQL = `WITH gone AS (DELETE FROM msgctl.workers WHERE id = $1) DELETE FROM msgctl.claims WHERE worker = $1`

// QueueKey names a queue in the msgctl schema. It is stored, so it must never change.
func QueueKey(q config.Queue) string { return q.Table.Key() + "/" + q.Name }

// FleetKey is QueueKey for a transport of any kind.
func FleetKey(t *config.Transport) string {
	if t.Kind == config.Doctrine {
		return QueueKey(t.Queue)
	}
	return "transport/" + t.Name
}

// presence implements transport.Presence.
type presence struct {
	db         *DB
	member     transport.Member
	transports []*config.Transport
	queues     []config.Queue // of those that are in this database
	// onlyTable is set if the worker consumes one table in all, so that what it held can be counted.
	onlyTable bool

	conn   *pgx.Conn   // reserved for heartbeats
	probed atomic.Bool // active is known
	active atomic.Bool // the msgctl schema is usable

	mu   sync.Mutex
	held map[*receipt][2]uint32 // the versions that each row may have
}

// Join enters a worker in this database's fleet, with its first heartbeat.
// elsewhere says whether it consumes from other databases too.
func (db *DB) Join(member transport.Member, transports []*config.Transport, elsewhere bool) transport.Presence {
	p := &presence{db: db, member: member, transports: transports, held: map[*receipt][2]uint32{}, onlyTable: !elsewhere}
	for _, t := range transports {
		if t.Kind == config.Doctrine {
			p.queues = append(p.queues, t.Queue)
		}
		p.onlyTable = p.onlyTable && t.Kind == config.Doctrine && t.Queue.Table.Key() == p.queues[0].Table.Key()
	}
	db.presence = p
	return p
}

func (p *presence) isActive() bool { return p != nil && p.active.Load() }

func (p *presence) tables() []string {
	var keys []string
	for _, q := range p.queues {
		keys = append(keys, q.Table.Key())
	}
	return keys
}

// probe finds out whether the msgctl schema is usable. It goes through the
// pool, so that pauses and notes hold even if no heartbeat can connect.
func (p *presence) probe(ctx context.Context) error {
	_, err := p.db.pool.Exec(ctx, tryFleetSQL)
	if err == nil || lacksFleet(err) {
		p.active.Store(err == nil)
		p.probed.Store(true)
	}
	return err
}

// ensureProbed keeps a claim from going ahead while it is unknown whether its queue is paused.
func (p *presence) ensureProbed(ctx context.Context) error {
	if p == nil || p.probed.Load() {
		return nil
	}
	if err := p.db.patiently(ctx, 0, p.probe); !lacksFleet(err) {
		return explain(p.db.Database(), err)
	}
	return nil
}

func (p *presence) Beat(ctx context.Context, pulse transport.Pulse) (transport.Orders, error) {
	orders, err := p.beat(ctx, pulse)
	if lacksFleet(err) {
		p.active.Store(false)
		return orders, NoFleet(p.db.Database(), err)
	} else if err != nil {
		p.disconnect() // the next one may reach another server, such as a new primary
	}
	return orders, explain(p.db.Database(), err)
}

func (p *presence) beat(ctx context.Context, pulse transport.Pulse) (orders transport.Orders, err error) {
	if !p.active.Load() {
		if err := p.probe(ctx); err != nil {
			return orders, err
		}
	}
	if p.conn == nil {
		if p.conn, err = pgx.ConnectConfig(ctx, p.db.pool.Config().ConnConfig); err != nil {
			return orders, err
		}
	}
	var keys, paused []string
	for _, t := range p.transports {
		keys = append(keys, FleetKey(t))
	}
	m := p.member
	err = p.conn.QueryRow(ctx, beatSQL, m.ID, p.tables(), keys, m.Host, m.PID, m.Transports, m.Timeout, pulse.Concurrency, pulse.Rate).
		Scan(&orders.Stop, &orders.Recover, &paused)
	for _, key := range paused {
		orders.Paused = append(orders.Paused, p.transports[slices.Index(keys, key)].Name)
	}
	return orders, err
}

func (p *presence) Leave(ctx context.Context) {
	if p.conn != nil && p.isActive() && len(p.held) == 0 {
		_, _ = p.conn.Exec(ctx, leaveSQL, p.member.ID) // if this fails, we look dead, and hold nothing
	}
	p.disconnect()
}

func (p *presence) disconnect() {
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
