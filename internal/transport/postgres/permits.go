package postgres

import (
	"context"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/fleet"
	"msgctl/internal/transport"
)

// startWithin is how long a message has to start once it has its permit. Until
// its worker reports the start, it counts as starting at the end of that time.
const startWithin = 5 * time.Second

// maxEnded is how many of its past starts a worker can tell a database that has lost them. No rate is higher.
const maxEnded = 100_000

// runningSQL is true of a permit whose message may be running. One that names no worker ends by its time alone.
const runningSQL = `running_until > now() AND (worker IS NULL OR worker = ANY(` + fleet.LivingSQL + `))`

const prunePermitsSQL = `
DELETE FROM msgctl.permits WHERE ctid = ANY(ARRAY(SELECT ctid FROM msgctl.permits
  WHERE queue = $1 AND started_at < now() - $2::interval AND (` + runningSQL + `) IS NOT TRUE
    ORDER BY started_at LIMIT 5000 FOR UPDATE SKIP LOCKED))`

// writePermitsSQL also restores a permit that the database has lost while its message still runs.
const writePermitsSQL = `
INSERT INTO msgctl.permits AS p (id, key, queue, worker, started_at, running_until)
SELECT id, key, $5::text, $6::text, clock_timestamp() - age, CASE WHEN NOT done THEN 'infinity'::timestamptz END
FROM unnest($1::bigint[], $2::text[], $3::interval[], $4::bool[]) u(id, key, age, done)
ON CONFLICT (id) DO UPDATE SET started_at = excluded.started_at, running_until = excluded.running_until`

const (
	dropPermitsSQL = `DELETE FROM msgctl.permits WHERE id = ANY($1)`
	endStraysSQL   = `
UPDATE msgctl.permits SET running_until = NULL WHERE queue = $1 AND running_until > now() AND worker = $2 AND id <> ALL($3)`
)

// grant gives each message a permit. Report must follow, even after an error.
func (l *Limiter) grant(ctx context.Context, tx pgx.Tx, messages []*transport.Message) error {
	permits := make([]transport.Permit, len(messages))
	for i, m := range messages {
		m.Permit = 1 + rand.Int64N(math.MaxInt64)
		permits[i] = transport.Permit{ID: m.Permit, Key: m.Key}
	}
	l.remember(permits)
	var batch pgx.Batch
	batch.Queue(prunePermitsSQL, fleet.Key(l.transport), l.window())
	l.queuePermits(&batch, permits)
	return tx.SendBatch(ctx, &batch).Close()
}

// Report implements transport.Limiter.
func (l *Limiter) Report(ctx context.Context, permits []transport.Permit) error {
	// A claim may have failed before its message had a permit.
	permits = slices.DeleteFunc(slices.Clone(permits), func(p transport.Permit) bool { return p.ID == 0 })
	l.remember(permits)
	var batch pgx.Batch
	l.queuePermits(&batch, permits)
	err := l.write(ctx, &batch)
	if err != nil {
		l.hasStrays.Store(true)
	}
	return err
}

func (l *Limiter) remember(permits []transport.Permit) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range permits {
		l.open[p.ID] = p
		if p.Done {
			delete(l.open, p.ID)
		}
		if p.Done && time.Since(p.StartedAt) < l.window() {
			l.ended = append(l.ended, p)
		}
	}
	for len(l.ended) > maxEnded || len(l.ended) > 0 && time.Since(l.ended[0].StartedAt) >= l.window() {
		l.ended = l.ended[1:]
	}
}

// reconcile makes the permits that count as this worker's those that it has.
func (l *Limiter) reconcile(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.hasStrays.Store(false)
	var batch pgx.Batch
	batch.Queue(endStraysSQL, fleet.Key(l.transport), l.db.claims.member.ID, slices.AppendSeq([]int64{}, maps.Keys(l.open)))
	all := maps.Clone(l.open)
	for _, p := range l.ended {
		all[p.ID] = p
	}
	l.queuePermits(&batch, slices.Collect(maps.Values(all)))
	err := l.write(ctx, &batch)
	if err != nil {
		l.hasStrays.Store(true)
	}
	return err
}

func (l *Limiter) write(ctx context.Context, batch *pgx.Batch) error {
	return l.db.Write(ctx, func(ctx context.Context, tx pgx.Tx) error {
		return l.db.ExplainSchema(tx.SendBatch(ctx, batch).Close())
	})
}

func (l *Limiter) queuePermits(batch *pgx.Batch, permits []transport.Permit) {
	var dropped, ids []int64
	var keys []string
	var ages []time.Duration
	var done []bool
	for _, p := range permits {
		// The server subtracts the age from a later time than now, so the start never looks earlier than it was.
		age := time.Since(p.StartedAt)
		if p.StartedAt.IsZero() {
			age = -startWithin
		}
		if p.Done && (p.StartedAt.IsZero() || age >= l.window()) {
			dropped = append(dropped, p.ID)
			continue
		}
		ids, keys = append(ids, p.ID), append(keys, p.Key)
		ages, done = append(ages, age), append(done, p.Done)
	}
	if len(dropped) > 0 {
		batch.Queue(dropPermitsSQL, dropped)
	}
	if len(ids) > 0 {
		batch.Queue(writePermitsSQL, ids, keys, ages, done, fleet.Key(l.transport), l.db.claims.member.ID)
	}
}
