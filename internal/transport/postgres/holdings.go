package postgres

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/config"
	"msgctl/internal/fleet"
	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

// Claims is what one worker holds in a database. It is noted in msgctl.claims, so that others can release it if the worker dies.
type Claims struct {
	db     *Store
	member transport.Member
	queues []config.Queue // that the worker consumes there
	// onlyTable is set if the worker consumes one table in all, so that what it held can be counted.
	onlyTable bool
	agreed    atomic.Pointer[[]string] // the epochs that all workers have checked
	noting    sync.Map                 // a mutex for each queue, so that the last note to be written is the fullest

	mu   sync.Mutex
	held map[*receipt]claim // as each was when it was last noted
}

// NoteClaims has the queues note a worker's claims from now on. elsewhere says whether it consumes from other databases too.
func (db *Store) NoteClaims(member transport.Member, transports []*config.Transport, elsewhere bool) *Claims {
	c := &Claims{db: db, member: member, held: map[*receipt]claim{}, onlyTable: !elsewhere}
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

// Agree implements fleet.Claims.
func (c *Claims) Agree(epochs []string) { c.agreed.Store(&epochs) }

func (c *Claims) isAgreed(epoch string) bool {
	agreed := c.agreed.Load()
	return agreed != nil && slices.Contains(*agreed, epoch)
}

func (c *Claims) turnToNote(q *Queue) *sync.Mutex {
	turn, _ := c.noting.LoadOrStore(q.key, new(sync.Mutex))
	return turn.(*sync.Mutex)
}

// hold adds messages to those that the worker holds. It returns all its claims in their queue, and how many it has in this database.
func (c *Claims) hold(q *Queue, messages []*transport.Message) (all []claim, count int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range messages {
		c.held[receiptOf(m)] = receiptOf(m).claim
	}
	all = make([]claim, 0, len(c.held))
	for r, held := range c.held {
		if r.queue.key == q.key {
			all = append(all, held)
		}
	}
	return all, len(c.held)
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

// outdatedNotesSQL finds the queues of a worker whose notes are of another epoch.
var outdatedNotesSQL = `
SELECT table_name || '/' || queue_name FROM msgctl.claims JOIN unnest($2::text[], $3::text[]) t(table_name, name) USING (table_name)
WHERE worker = $1 AND epoch <> ` + pg.EpochSQL("name")

// Reconcile implements fleet.Claims.
func (c *Claims) Reconcile(ctx context.Context) (total int, err error) {
	var names, outdated []string
	for _, q := range c.queues {
		names = append(names, q.Table.SQL())
	}
	err = c.db.Write(ctx, func(ctx context.Context, tx pgx.Tx) (err error) {
		rows, _ := tx.Query(ctx, outdatedNotesSQL, c.member.ID, c.Tables(), names)
		outdated, err = pgx.CollectRows(rows, pgx.RowTo[string])
		return c.db.ExplainSchema(err)
	})
	for _, settings := range c.queues {
		if !slices.Contains(outdated, fleet.QueueKey(settings)) {
			continue
		}
		q := c.db.Queue(settings)
		err = errors.Join(err, q.transact(ctx, pg.BeginWriteSQL, func(ctx context.Context, tx pgx.Tx) error {
			released, err := q.note(ctx, tx, nil)
			total += released
			return err
		}))
	}
	for _, l := range c.db.limiters {
		err = errors.Join(err, l.reconcile(ctx))
	}
	return total, err
}

// HasStrayPermits implements fleet.Claims.
func (c *Claims) HasStrayPermits() bool {
	return slices.ContainsFunc(c.db.limiters, func(l *Limiter) bool { return l.hasStrays.Load() })
}
