package postgres

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/config"
	"msgctl/internal/fleet"
	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

// permitRecheck is when to ask again for a permit that another worker is about to give back.
const permitRecheck = 50 * time.Millisecond

// tryLimitsSQL does not wait for the lock. The lock's holder needs a second connection,
// and behind a pooler the waiting workers could use up all the connections.
var tryLimitsSQL = `SELECT pg_try_advisory_xact_lock(hashtextextended('msgctl limits ' || $1::text, 0)), ` +
	pg.EpochSQL(pg.Literal(fleet.OwnTable))

// Both statements give the number of running messages, the number that started within
// the window $2, and the seconds until the first of those starts leaves the window.
const (
	usageSQL = `
SELECT (SELECT count(*) FROM msgctl.permits WHERE queue = $1 AND ` + runningSQL + `),
  count(*), coalesce(extract(epoch FROM min(started_at) + $2::interval - now()), 0)::float8
FROM msgctl.permits WHERE queue = $1 AND started_at > now() - $2::interval`
	keyUsageSQL = `
SELECT u.* FROM unnest($3::text[]) k(key), LATERAL (
  SELECT count(*) FILTER (WHERE ` + runningSQL + `), count(*) FILTER (WHERE started_at > now() - $2::interval),
    coalesce(extract(epoch FROM min(started_at) FILTER (WHERE started_at > now() - $2::interval) + $2::interval - now()), 0)::float8
  FROM (SELECT * FROM msgctl.permits WHERE queue = $1 AND key = k.key COLLATE "C" AND key <> '' ORDER BY key, started_at OFFSET 0) p) u`
)

// Limiter implements transport.Limiter with a row for each message that counts toward a limit.
type Limiter struct {
	db        *Store
	transport *config.Transport
	hasStrays atomic.Bool // the database may count a permit that is done

	mu    sync.Mutex
	open  map[int64]transport.Permit // that this worker has, and that are not done
	ended []transport.Permit         // that are done and may still count toward a rate, in the order of their ends
}

// Limiter returns the limiter of a transport whose workers are known in this database. A worker asks for all of them before it joins.
func (db *Store) Limiter(t *config.Transport) *Limiter {
	i := slices.IndexFunc(db.limiters, func(l *Limiter) bool { return l.transport.Name == t.Name })
	if i < 0 {
		i, db.limiters = len(db.limiters), append(db.limiters, &Limiter{db: db, transport: t, open: map[int64]transport.Permit{}})
	}
	return db.limiters[i]
}

// HasLimiter reports whether this process counts permits in the database.
func (db *Store) HasLimiter() bool { return len(db.limiters) > 0 }

// Check implements transport.Limiter.
func (l *Limiter) Check(ctx context.Context) error {
	if err := tryTables(ctx, l.db.DB, l.transport, "permits"); err != nil {
		return err
	}
	return fleet.Check(ctx, l.db.DB)
}

func (l *Limiter) window() time.Duration {
	return max(l.transport.Limit.Window, l.transport.KeyLimit.Window)
}

// room is how many more messages a limit allows. If its rate allows none, wait is when its oldest start leaves the window.
type room struct {
	count   int
	wait    time.Duration
	running bool // the start of a running message may yet turn out to be earlier, or not to happen
}

func scanRoom(row pgx.Row, limit config.Limit) (room, error) {
	var running, started int
	var seconds float64
	err := row.Scan(&running, &started, &seconds)
	r := room{count: math.MaxInt, running: running > 0}
	if limit.Concurrency > 0 {
		r.count = limit.Concurrency - running
	}
	if limit.Rate > 0 {
		r.count = min(r.count, limit.Rate-started)
	}
	if limit.Rate > 0 && started >= limit.Rate {
		r.wait = max(time.Duration(seconds*float64(time.Second)), time.Millisecond)
	}
	return r, err
}

// sleep returns how long there is sure to be no room, or 0 if that cannot be said.
func (r room) sleep() time.Duration {
	if r.running {
		return 0
	}
	return r.wait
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

func readRoom(ctx context.Context, tx pgx.Tx, t *config.Transport) (room, error) {
	return scanRoom(tx.QueryRow(ctx, usageSQL, fleet.Key(t), t.Limit.Window), t.Limit)
}

// AtLimit reports whether a transport as a whole may start no message just now.
func AtLimit(ctx context.Context, db *pg.DB, t *config.Transport) (at bool, err error) {
	err = db.ReadIfSetUp(ctx, func(tx pgx.Tx) error {
		r, err := readRoom(ctx, tx, t)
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
		var epoch string
		err := tx.QueryRow(ctx, tryLimitsSQL, fleet.Key(l.transport)).Scan(&locked, &epoch)
		if err != nil || !locked {
			none.NextDue = permitRecheck/10 + rand.N(permitRecheck/5)
			return err
		}
		if !l.db.claims.isAgreed(epoch) {
			none.NextDue = recheck
			return nil
		}
		r, err := readRoom(ctx, tx, l.transport)
		if err != nil || r.count <= 0 {
			none.Rest = min(r.wait, l.transport.Limit.Window/4, time.Second) // reading costs little, and another start may be withdrawn
			none.NextDue = cmp.Or(none.Rest, permitRecheck)
			return l.db.ExplainSchema(err)
		}
		return take(ctx, tx, r.count)
	})
	return none, err
}

// Admit implements transport.Limiter.
func (l *Limiter) Admit(ctx context.Context, key string) (permit int64, wait time.Duration, err error) {
	m := &transport.Message{Delivery: transport.Delivery{Key: key}}
	none, err := l.withRoom(ctx, func(ctx context.Context, tx pgx.Tx, _ int) error {
		var batch pgx.Batch
		queueKeyRoom(&batch, l.transport, []string{m.Key}, func(_ int, r room) {
			if r.count <= 0 {
				wait = cmp.Or(r.sleep(), permitRecheck)
			}
		})
		if err := tx.SendBatch(ctx, &batch).Close(); err != nil || wait > 0 {
			return err
		}
		return l.grant(ctx, tx, []*transport.Message{m})
	})
	return m.Permit, cmp.Or(none.NextDue, wait), err
}

// Claim implements transport.Limiter. It counts, claims and grants under one lock, so that no permit is taken for an absent message.
func (l *Limiter) Claim(ctx context.Context, from transport.Holder, limit transport.Limit) (transport.Batch, error) {
	var batch transport.Batch
	var claimErr error
	asked := false
	none, err := l.withRoom(ctx, func(ctx context.Context, tx pgx.Tx, count int) error {
		limit.Count, asked = min(limit.Count, count), true
		batch, claimErr = from.Claim(ctx, limit)
		if claimErr != nil {
			return nil
		}
		batch.StartBy = time.Now().Add(startWithin)
		return l.grant(ctx, tx, batch.Messages)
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
func (l *Limiter) Lender(from transport.Lender) transport.Lender { return limitedLender{l, from} }

type limitedLender struct {
	*Limiter
	from transport.Lender
}

// Lend commits the permits, and so lets go of the lock, before anything is sent.
func (l limitedLender) Lend(ctx context.Context, limit transport.Limit, forward transport.Forward) error {
	var lent []*transport.Message
	lendErr := errNoRoom
	_, _ = l.withRoom(ctx, func(ctx context.Context, tx pgx.Tx, count int) error {
		limit.Count = min(limit.Count, count)
		lendErr = l.from.Lend(ctx, limit, func(lending context.Context, loan transport.Loan) ([]*transport.Message, error) {
			lent = loan.Messages()
			if err := l.grant(ctx, tx, lent); err != nil {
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
		_ = l.Report(ctx, permits) // or the next heartbeat ends them
	}
	return lendErr
}

var errNoRoom = errors.New("the limits allow no message just now")
