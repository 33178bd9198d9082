package postgres

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/envelope"
	"msgctl/internal/fleet"
	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

// backlogSQL puts every row in exactly one state at the time $2. Ready and expired rows together are what
// Symfony counts. Most of a large backlog is ready, so that is found by subtraction, and indexes serve every part.
// Ages are real time, also across a change of the clocks.
const backlogSQL = `
SELECT ready, delayed, in_flight, expired, postponed, noted, least(ready_since, overdue_since),
  coalesce(CASE WHEN ready > 0 THEN at - extract(epoch FROM (
    SELECT min(available_at) FROM {table} WHERE queue_name = $1 AND available_at > '-infinity'
      AND delivered_at IS NULL) AT TIME ZONE {zone}) END, 0)::float8,
  coalesce(at - extract(epoch FROM first_claim AT TIME ZONE {zone}), 0)::float8,
    coalesce(at - extract(epoch FROM last_claim AT TIME ZONE {zone}), 0)::float8, now()
FROM (SELECT floor(extract(epoch FROM now())) AS at) clock,
  (SELECT count(ready_since) FILTER (WHERE available_at > $2 AND delivered_at IS NULL) AS postponed, count(ready_since) AS noted,
      min(ready_since) AS ready_since, min(overdue_since) AS overdue_since
    FROM (SELECT available_at, delivered_at, substring(headers FROM '"` + envelope.ReadySinceNote + `": ?"([0-9TZ:-]{20})"') AS ready_since,
        substring(headers FROM '"` + envelope.OverdueNote + `": ?"([0-9TZ:-]{20})"') AS overdue_since
      FROM {table} WHERE queue_name = $1 AND available_at <> created_at AND headers LIKE '%X-Msgctl-%-Since%' OFFSET 0) m) notes,
  (SELECT (SELECT count(*) FROM {table} WHERE queue_name = $1) - count(*) AS ready, count(*) FILTER (WHERE free AND NOT due) AS delayed,
    count(*) FILTER (WHERE NOT free) AS in_flight, count(*) FILTER (WHERE free AND due) AS expired,
    min(delivered_at) FILTER (WHERE due) AS first_claim, max(delivered_at) AS last_claim
  FROM (SELECT delivered_at, available_at <= $2::timestamp AS due, {unclaimed} AS free FROM {table}
    WHERE queue_name = $1 AND (available_at > $2 OR delivered_at IS NOT NULL)) others OFFSET 0) counts`

// skewSQL looks at the table's $1 newest rows, which the primary key finds at once.
const skewSQL = `
SELECT coalesce(extract(epoch FROM max(created_at)) - extract(epoch FROM {now}), 0)::float8
FROM (SELECT created_at FROM {table} ORDER BY id DESC LIMIT $1) newest WHERE isfinite(created_at)`

const queueNamesSQL = `SELECT DISTINCT queue_name FROM {table}`

// read runs a query that may have to look at every row, so only ctx limits it.
func (q *Queue) read(ctx context.Context, begin string, fn func(pgx.Tx) error) error {
	if err := q.db.learnName(ctx); err != nil {
		return err
	}
	return q.db.Transact(ctx, begin, func(tx pgx.Tx) error {
		if err := q.require(ctx, tx, (*Shape).checkReadable); err != nil {
			return err
		}
		return q.explain(fn(tx))
	})
}

func seconds(s float64) time.Duration {
	const limit = 200 * 365 * 24 * 3600
	return time.Duration(max(0, min(s, limit))) * time.Second
}

// Backlog implements transport.Transport.
func (q *Queue) Backlog(ctx context.Context) (transport.Backlog, error) {
	var b transport.Backlog
	var age, firstClaim, lastClaim float64
	var readySince pgtype.Text // of the rows that are postponed, or retried past max_retries
	var clock time.Time
	err := q.read(ctx, pg.BeginReadSQL, func(tx pgx.Tx) error {
		var now time.Time // as a parameter, so that the planner can see it
		if err := tx.QueryRow(ctx, q.sql("SELECT {now}")).Scan(&now); err != nil {
			return err
		}
		return tx.QueryRow(ctx, q.sql(backlogSQL), q.settings.Name, now).
			Scan(&b.Ready, &b.Delayed, &b.InFlight, &b.Expired, &b.Postponed, &b.PostponedInAnyState,
				&readySince, &age, &firstClaim, &lastClaim, &clock)
	})
	if since, err := time.Parse(time.RFC3339, readySince.String); err == nil {
		age = max(age, clock.Sub(since).Seconds())
	}
	b.OldestAge, b.ExpiredAge, b.ClaimAge = seconds(age), max(seconds(firstClaim)-q.Lease(), 0), seconds(lastClaim)
	return b, err
}

// countLateSQL leaves out a row that may be just in time, since times are whole seconds.
const countLateSQL = `SELECT count(*) FROM {table} WHERE queue_name = $1 AND delivered_at IS NULL
  AND available_at < date_trunc('second', (now() - $2::interval) AT TIME ZONE {zone})`

// CountLate implements transport.LateCounter.
func (q *Queue) CountLate(ctx context.Context, limit time.Duration) (n int64, err error) {
	err = q.read(ctx, pg.BeginReadSQL, func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, q.sql(countLateSQL), q.settings.Name, limit).Scan(&n)
	})
	return n, err
}

// ClockWarning implements transport.Clocked. Stored times have no zone, so a
// producer in another one makes rows wait for hours.
func (q *Queue) ClockWarning(ctx context.Context, rows int) (string, error) {
	var skew float64
	err := q.read(ctx, pg.BeginReadSQL+pg.PinPlansSQL, func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, q.sql(skewSQL), rows).Scan(&skew)
	})
	if err != nil || seconds(skew) < time.Minute {
		return "", err
	}
	return "table " + string(q.settings.Table) + " has rows created " + seconds(skew).Round(time.Minute).String() +
		" in the future, which will run late: set timezone to PHP's (Symfony before 6.3 writes local time), or correct the producer's clock", nil
}

// QueueNames lists the queues of this queue's table that have rows, workers or a pause.
func (q *Queue) QueueNames(ctx context.Context) (names []string, err error) {
	err = q.read(ctx, pg.BeginReadSQL, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, q.sql(queueNamesSQL))
		names, err = pgx.CollectRows(rows, pgx.RowTo[string])
		return err
	})
	if err != nil {
		return nil, err
	}
	consumed, err := fleet.ConsumedQueues(ctx, q.db.DB, q.settings.Table)
	names = append(names, consumed...)
	slices.Sort(names)
	return slices.Compact(names), err
}
