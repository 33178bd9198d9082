package postgres

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/config"
	"msgctl/internal/fleet"
	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

const (
	// startWithin is how long a message has to start once it has its permit. Until
	// its worker reports the start, it counts as starting at the end of that time.
	startWithin = 5 * time.Second
	// permitRecheck is when to ask again for a permit that another worker is about to give back.
	permitRecheck = 50 * time.Millisecond
)

// tryLimitsSQL does not wait for the lock. The lock's holder needs a second connection,
// and behind a pooler the waiting workers could use up all the connections.
const tryLimitsSQL = `SELECT pg_try_advisory_xact_lock(hashtextextended('msgctl limits ' || $1::text, 0))`

const prunePermitsSQL = `
DELETE FROM msgctl.permits WHERE ctid = ANY(ARRAY(SELECT ctid FROM msgctl.permits
  WHERE queue = $1 AND started_at < now() - $2::interval AND coalesce(running_until < now(), true)
    ORDER BY started_at LIMIT 5000 FOR UPDATE SKIP LOCKED))`

// Both statements give the number of running messages, the number that started within
// the window $2, and the seconds until the first of those starts leaves the window.
const (
	usageSQL = `
SELECT (SELECT count(*) FROM msgctl.permits WHERE queue = $1 AND running_until > now()),
  count(*), coalesce(extract(epoch FROM min(started_at) + $2::interval - now()), 0)::float8
FROM msgctl.permits WHERE queue = $1 AND started_at > now() - $2::interval`
	keyUsageSQL = `
SELECT u.* FROM unnest($3::text[]) k(key), LATERAL (
  SELECT count(*) FILTER (WHERE running_until > now()), count(*) FILTER (WHERE started_at > now() - $2::interval),
    coalesce(extract(epoch FROM min(started_at) FILTER (WHERE started_at > now() - $2::interval) + $2::interval - now()), 0)::float8
  FROM (SELECT * FROM msgctl.permits WHERE queue = $1 AND key = k.key COLLATE "C" AND key <> '' ORDER BY key, started_at OFFSET 0) p) u`
)

const grantSQL = `
INSERT INTO msgctl.permits (id, key, queue, started_at, running_until)
SELECT *, $3::text, clock_timestamp() + $4::interval, clock_timestamp() + $5::interval FROM unnest($1::bigint[], $2::text[])`

// reportSQL also restores a permit that has lapsed and been pruned while its message still runs.
const reportSQL = `
INSERT INTO msgctl.permits AS p (id, key, queue, started_at, running_until)
SELECT id, key, $5::text, clock_timestamp() - age, CASE WHEN NOT done THEN clock_timestamp() + $6::interval END
FROM unnest($1::bigint[], $2::text[], $3::interval[], $4::bool[]) u(id, key, age, done)
ON CONFLICT (id) DO UPDATE SET started_at = excluded.started_at, running_until = excluded.running_until`

const dropPermitsSQL = `DELETE FROM msgctl.permits WHERE id = ANY($1)`

// Limiter implements transport.Limiter with a row for each message that counts toward a limit.
type Limiter struct {
	db        *pg.DB
	transport *config.Transport
}

// NewLimiter returns the limiter of a transport whose workers are known in a database.
func NewLimiter(db *pg.DB, t *config.Transport) *Limiter { return &Limiter{db, t} }

// Check implements transport.Limiter.
func (l *Limiter) Check(ctx context.Context) error {
	return tryTables(ctx, l.db, l.transport, "permits")
}

func (l *Limiter) window() time.Duration {
	return max(l.transport.Limit.Window, l.transport.KeyLimit.Window)
}

// room is how many more messages a limit allows. If its rate allows none, wait says when to look again.
type room struct {
	count int
	wait  time.Duration
}

func scanRoom(row pgx.Row, limit config.Limit) (room, error) {
	var running, started int
	var seconds float64
	err := row.Scan(&running, &started, &seconds)
	r := room{count: math.MaxInt}
	if limit.Concurrency > 0 {
		r.count = limit.Concurrency - running
	}
	if limit.Rate > 0 {
		r.count = min(r.count, limit.Rate-started)
	}
	if limit.Rate > 0 && started >= limit.Rate { // a start that has not been reported yet will turn out to be earlier
		r.wait = max(min(time.Duration(seconds*float64(time.Second)), limit.Window/4, time.Second), time.Millisecond)
	}
	return r, err
}

// queueKeyRoom reads the room of each key. A message without a key has no limit of its own.
func queueKeyRoom(batch *pgx.Batch, t *config.Transport, keys []string, set func(i int, r room)) {
	batch.Queue(keyUsageSQL, fleet.Key(t), t.KeyLimit.Window, keys).Query(func(rows pgx.Rows) error {
		for i := 0; rows.Next(); i++ {
			if r, err := scanRoom(rows, t.KeyLimit); err != nil {
				return err
			} else if keys[i] != "" {
				set(i, r)
			}
		}
		return rows.Err()
	})
}

func (l *Limiter) room(ctx context.Context, tx pgx.Tx) (room, error) {
	return scanRoom(tx.QueryRow(ctx, usageSQL, fleet.Key(l.transport), l.transport.Limit.Window), l.transport.Limit)
}

// AtLimit reports whether the transport as a whole may start no message just now.
func (l *Limiter) AtLimit(ctx context.Context) (at bool, err error) {
	err = l.db.ReadIfSetUp(ctx, func(tx pgx.Tx) error {
		r, err := l.room(ctx, tx)
		at = err == nil && r.count <= 0
		return err
	})
	return at, err
}

// withRoom calls take under the lock of the limits, with how many messages they allow.
// If they allow none, it returns a batch that says when to ask again.
func (l *Limiter) withRoom(ctx context.Context, take func(context.Context, pgx.Tx, int) error) (none transport.Batch, err error) {
	err = l.db.TransactWithin(ctx, pg.BeginWriteSQL, pg.Patience, func(ctx context.Context, tx pgx.Tx) error {
		var locked bool
		err := tx.QueryRow(ctx, tryLimitsSQL, fleet.Key(l.transport)).Scan(&locked)
		if err != nil || !locked {
			none.NextDue = permitRecheck/10 + rand.N(permitRecheck/5)
			return err
		}
		r, err := l.room(ctx, tx)
		if err != nil || r.count <= 0 {
			none.NextDue, none.Rest = cmp.Or(r.wait, permitRecheck), r.wait
			return l.db.ExplainSchema(err)
		}
		return take(ctx, tx, r.count)
	})
	return none, err
}

// grant gives each message a permit.
func (l *Limiter) grant(ctx context.Context, tx pgx.Tx, messages []*transport.Message, lease time.Duration) error {
	var writes pgx.Batch
	queue := fleet.Key(l.transport)
	writes.Queue(prunePermitsSQL, queue, l.window())
	ids, keys := make([]int64, len(messages)), make([]string, len(messages))
	for i, m := range messages {
		m.Permit = 1 + rand.Int64N(math.MaxInt64)
		ids[i], keys[i] = m.Permit, m.Key
	}
	if len(messages) > 0 {
		writes.Queue(grantSQL, ids, keys, queue, startWithin, lease)
	}
	return tx.SendBatch(ctx, &writes).Close()
}

// Claim implements transport.Limiter. It counts, claims and grants under one lock, so that no permit is taken for an absent message.
func (l *Limiter) Claim(ctx context.Context, from transport.Holder, limit transport.Limit, lease time.Duration) (transport.Batch, error) {
	var batch transport.Batch
	var claimErr error
	asked := false
	none, err := l.withRoom(ctx, func(ctx context.Context, tx pgx.Tx, count int) error {
		limit.Count, asked = min(limit.Count, count), true
		batch, claimErr = from.Claim(ctx, limit)
		if claimErr != nil {
			return nil
		}
		batch.StartBy = time.Now().Add(min(startWithin, lease))
		return l.grant(ctx, tx, batch.Messages, lease)
	})
	if !asked {
		batch = none
	}
	if !asked && err == nil && limit.Thorough {
		var ready int
		ready, err = from.CountReady(ctx, 1)
		batch.Unsure = ready > 0
	}
	return batch, cmp.Or(claimErr, err)
}

// Lender implements transport.Limiter.
func (l *Limiter) Lender(from transport.Lender, lease time.Duration) transport.Lender {
	return limitedLender{l, from, lease}
}

type limitedLender struct {
	*Limiter
	from  transport.Lender
	lease time.Duration
}

// Lend commits the permits, and so lets go of the lock, before anything is sent.
func (l limitedLender) Lend(ctx context.Context, limit transport.Limit, forward transport.Forward) error {
	var lent []*transport.Message
	lendErr := errNoRoom
	_, _ = l.withRoom(ctx, func(ctx context.Context, tx pgx.Tx, count int) error {
		limit.Count = min(limit.Count, count)
		lendErr = l.from.Lend(ctx, limit, func(lending context.Context, loan transport.Loan) ([]*transport.Message, error) {
			lent = loan.Messages()
			if err := l.grant(ctx, tx, lent, l.lease); err != nil {
				return nil, err
			}
			if _, err := tx.Exec(ctx, "COMMIT AND CHAIN"); err != nil {
				return nil, err
			}
			return forward(lending, loan)
		})
		return nil
	})
	permits := make([]transport.Permit, len(lent))
	for i, m := range lent {
		permits[i] = transport.Permit{ID: m.Permit, Key: m.Key, StartedAt: time.Now(), Done: true}
	}
	if len(permits) > 0 {
		_ = l.Report(ctx, permits, l.lease) // or they lapse
	}
	return lendErr
}

var errNoRoom = errors.New("the limits allow no message just now")

// Report implements transport.Limiter.
func (l *Limiter) Report(ctx context.Context, permits []transport.Permit, lease time.Duration) error {
	return l.db.Write(ctx, func(ctx context.Context, tx pgx.Tx) error {
		var dropped, ids []int64
		var keys []string
		var ages []time.Duration
		var done []bool
		for _, p := range permits {
			if p.ID == 0 { // its claim failed before it had one
				continue
			}
			// The server subtracts the age from a later time than now, so the start never looks earlier than it was.
			age := time.Since(p.StartedAt)
			if p.StartedAt.IsZero() {
				age = -startWithin
			}
			if p.Done && (p.StartedAt.IsZero() || age >= l.window()) {
				dropped = append(dropped, p.ID)
			} else {
				ids, keys, ages, done = append(ids, p.ID), append(keys, p.Key), append(ages, age), append(done, p.Done)
			}
		}
		var batch pgx.Batch
		batch.Queue(dropPermitsSQL, dropped)
		batch.Queue(reportSQL, ids, keys, ages, done, fleet.Key(l.transport), lease)
		return l.db.ExplainSchema(tx.SendBatch(ctx, &batch).Close())
	})
}
