package postgres

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/config"
	"msgctl/internal/fleet"
	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

// noteSQL commits with a claim or a refresh, so that everything a worker holds is noted in
// msgctl.claims. It also returns those of the new rows that an earlier worker held when it died.
const noteSQL = `
WITH noted AS (
  INSERT INTO msgctl.claims (worker, table_name, queue_name, versions, only_table, timeout, alone, noted_at)
  VALUES ($1, $2, $3, $4::xid[], $5, $6, $8, now())
  ON CONFLICT (worker, table_name, queue_name) DO UPDATE SET versions = excluded.versions, alone = excluded.alone, noted_at = now())
SELECT id, created_at, deaths, blamed FROM msgctl.suspects WHERE table_name = $2 AND id = ANY($7)`

const (
	findDeadSQL = `SELECT DISTINCT c.worker, c.table_name ` + fleet.AbandonedSQL
	// takeNotesSQL gives the latest note first. It fails at once if the notes are locked, because
	// another worker is recovering them or their owner has woken. No message is blamed for a worker
	// that fell silent before an outage, since that worker may have been stopped during the outage.
	takeNotesSQL = `
SELECT c.queue_name, c.versions::xid[], c.noted_at, c.only_table, c.alone AND greatest(c.noted_at, owner.seen_at) >
  greatest(pg_postmaster_start_time(), nullif(me.steady_since, me.started_at)) ` + fleet.AbandonedSQL + `
  AND c.worker = $3 ORDER BY c.noted_at DESC FOR UPDATE OF c NOWAIT`
	dropNotesSQL = `DELETE FROM msgctl.claims WHERE worker = $1 AND table_name = $2 AND queue_name = ANY($3)`

	// recoverSQL is fenced like every other write: a row that has changed hands has another xmin. A rewrite of the table
	// changes every xmin. The rows are then known only by a delivered_at within 6 seconds before the time of the note, $3.
	recoverSQL = `
UPDATE ONLY {table} SET delivered_at = NULL WHERE queue_name = $1 AND delivered_at IS NOT NULL
  AND (xmin = ANY($2) OR delivered_at BETWEEN (($3::timestamptz - interval '6 s') AT TIME ZONE {zone})
    AND ($3 AT TIME ZONE {zone}) AND ` + rewrittenSQL + `)
RETURNING id, created_at`

	// countDeathSQL counts a death for each message. It blames a message only if the worker held no
	// other in this table ($4), and surely none elsewhere. That is sure if the worker had no other
	// table ($5), or if the message had been through two deaths before and so ran strictly alone.
	countDeathSQL = `
INSERT INTO msgctl.suspects AS s (table_name, id, created_at, deaths, blamed)
SELECT $1, id, created_at, 1, ($4::bool AND $5::bool)::int FROM unnest($2::bigint[], $3::timestamp[]) m(id, created_at)
ON CONFLICT (table_name, id) DO UPDATE SET created_at = excluded.created_at, released_at = now(),
  deaths = CASE WHEN s.created_at = excluded.created_at THEN s.deaths + 1 ELSE 1 END,
  blamed = CASE WHEN s.created_at = excluded.created_at THEN s.blamed + ($4 AND ($5 OR s.deaths >= 2))::int ELSE excluded.blamed END`

	// pruneSQL removes what nobody else will. A Symfony worker leaves a suspect's row behind, and a dead worker leaves its own row.
	pruneSQL = `
DELETE FROM msgctl.suspects WHERE released_at < now() - interval '7 days';
DELETE FROM msgctl.workers WHERE seen_at < now() - interval '1 day'`

	// A suspect stays listed if it is retried because of a death. Any other outcome removes it from the list.
	updateDeathsSQL = `
WITH charged AS (UPDATE msgctl.suspects SET blamed = 0 WHERE table_name = $1 AND id = ANY($2))
DELETE FROM msgctl.suspects WHERE table_name = $1 AND id = ANY($3)`
)

// Claims is what one worker holds in a database. It is noted in msgctl.claims, so that others can release it if the worker dies.
type Claims struct {
	db     *Store
	member transport.Member
	queues []config.Queue // that the worker consumes there
	// onlyTable is set if the worker consumes one table in all, so that what it held can be counted.
	onlyTable bool

	mu   sync.Mutex
	held map[*receipt][2]uint32 // the versions that each row may have
}

// NoteClaims has the queues note a worker's claims from now on. elsewhere says whether it consumes from other databases too.
func (db *Store) NoteClaims(member transport.Member, transports []*config.Transport, elsewhere bool) *Claims {
	c := &Claims{db: db, member: member, held: map[*receipt][2]uint32{}, onlyTable: !elsewhere}
	for _, t := range transports {
		if t.Kind == config.Doctrine {
			c.queues = append(c.queues, t.Queue)
		}
		c.onlyTable = c.onlyTable && t.Kind == config.Doctrine && t.Queue.Table.Key() == c.queues[0].Table.Key()
	}
	db.claims = c
	return c
}

// Tables implements fleet.Claims.
func (c *Claims) Tables() (keys []string) {
	for _, q := range c.queues {
		keys = append(keys, q.Table.Key())
	}
	return keys
}

// HoldsAny implements fleet.Claims.
func (c *Claims) HoldsAny() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.held) > 0
}

// note records that the worker holds these messages too, in the transaction that claims or refreshes them.
func (q *Queue) note(ctx context.Context, tx pgx.Tx, messages []*transport.Message) error {
	c := q.db.claims
	if c == nil {
		return nil
	}
	byID := make(map[int64]*transport.Message, len(messages))
	ids := make([]int64, len(messages))
	for i, m := range messages {
		ids[i] = receiptOf(m).id
		byID[ids[i]] = m
	}
	q.noting.Lock()
	defer q.noting.Unlock()
	versions, count := c.hold(q, messages)
	var id int64
	var createdAt pgtype.Timestamp
	var deaths, soleDeaths int
	rows, _ := tx.Query(ctx, noteSQL, c.member.ID, q.settings.Table.Key(),
		q.settings.Name, versions, c.onlyTable, c.member.Timeout, ids, count == 1)
	_, err := pgx.ForEachRow(rows, []any{&id, &createdAt, &deaths, &soleDeaths}, func() error {
		// Once a slot may be reading the message, it must not change.
		m, r := byID[id], receiptOf(byID[id])
		if !r.looked && r.createdAt == createdAt {
			m.Deaths, m.SoleDeaths = deaths, soleDeaths
			r.recovered, r.uncounted = true, soleDeaths > 0
		}
		return nil
	})
	for _, m := range messages {
		receiptOf(m).looked = true
	}
	return q.db.ExplainSchema(err)
}

// hold adds messages to those that the worker holds. It returns all the row versions
// that the worker holds in their queue, and how many messages it holds in this database.
func (c *Claims) hold(q *Queue, messages []*transport.Message) (versions []uint32, count int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range messages {
		r := receiptOf(m)
		c.held[r] = [2]uint32{r.version.xmin, r.nextVersion.xmin}
	}
	for r, possible := range c.held {
		for _, version := range possible {
			if r.queue.key == q.key && version != 0 && !slices.Contains(versions, version) {
				versions = append(versions, version)
			}
		}
	}
	return versions, len(c.held)
}

// forget is called once messages are known to be held no longer.
func (q *Queue) forget(messages []*transport.Message) {
	if c := q.db.claims; c != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, m := range messages {
			delete(c.held, receiptOf(m))
		}
	}
}

// queueDeathsUpdate updates the suspects among rows that are being deleted, or rewritten for a retry.
func (q *Queue) queueDeathsUpdate(batch *pgx.Batch, ours held, rewritten bool) {
	var charged, cleared []int64
	for r := range ours {
		if r.uncounted && rewritten {
			charged = append(charged, r.id)
		} else if r.recovered {
			cleared = append(cleared, r.id)
		}
	}
	if len(charged)+len(cleared) > 0 {
		batch.Queue(updateDeathsSQL, q.settings.Table.Key(), charged, cleared)
	}
}

// Recover implements fleet.Claims.
func (c *Claims) Recover(ctx context.Context) (total int, err error) {
	type dead struct{ Worker, Table string }
	var found []dead
	err = c.db.TransactWithin(ctx, pg.BeginLockingSQL, 0, func(ctx context.Context, tx pgx.Tx) (err error) {
		if _, err := tx.Exec(ctx, pruneSQL); err != nil {
			return err
		}
		rows, _ := tx.Query(ctx, findDeadSQL, c.member.ID, c.Tables())
		found, err = pgx.CollectRows(rows, pgx.RowToStructByPos[dead])
		return err
	})
	for _, d := range found {
		n, failure := c.release(ctx, d.Worker, c.queues[slices.Index(c.Tables(), d.Table)].Table)
		if failure == nil {
			total += n
		} else if !pg.GaveUpWaiting(failure) { // the next heartbeat will tell if it is still to do
			err = errors.Join(err, failure)
		}
	}
	return total, err
}

// release gives back what one dead worker held of one table.
func (c *Claims) release(ctx context.Context, worker string, table config.Table) (int, error) {
	type note struct {
		Queue            string
		Versions         []uint32
		NotedAt          time.Time
		OnlyTable, Alone bool
	}
	var dead suspects
	err := c.db.TransactWithin(ctx, pg.BeginLockingSQL, 0, func(ctx context.Context, tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, takeNotesSQL, c.member.ID, []string{table.Key()}, worker)
		notes, err := pgx.CollectRows(rows, pgx.RowToStructByPos[note])
		if err != nil || len(notes) == 0 {
			return err
		}
		var batch pgx.Batch
		var names []string
		for _, n := range notes {
			q := c.db.Queue(config.Queue{Table: table, Name: n.Queue, RedeliverTimeout: time.Hour})
			rows, _ := tx.Query(ctx, q.sql(recoverSQL), n.Queue, n.Versions, n.NotedAt)
			tag, err := dead.add(rows)
			if err != nil {
				return err
			}
			names = append(names, n.Queue)
			if tag.RowsAffected() > 0 {
				q.queueNotify(&batch)
			}
		}
		batch.Queue(countDeathSQL, table.Key(), dead.ids, dead.times, len(dead.ids) == 1 && notes[0].Alone, notes[0].OnlyTable)
		batch.Queue(dropNotesSQL, worker, table.Key(), names)
		return tx.SendBatch(ctx, &batch).Close()
	})
	return len(dead.ids), err
}

// suspects are the rows that a dead worker held, as countDeathSQL takes them.
type suspects struct {
	ids   []int64
	times []pgtype.Timestamp
}

// add reads rows of an id and a created_at.
func (s *suspects) add(rows pgx.Rows) (pgconn.CommandTag, error) {
	var id int64
	var createdAt pgtype.Timestamp
	return pgx.ForEachRow(rows, []any{&id, &createdAt}, func() error {
		s.ids = append(s.ids, id)
		s.times = append(s.times, createdAt)
		return nil
	})
}
