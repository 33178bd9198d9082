package postgres

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/fleet"
	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

// Queue is one queue_name in one table.
type Queue struct {
	db       *Store
	settings config.Queue
	key      string
	table    string // quoted
	macros   *strings.Replacer
	cursor   cursor[position]
	keyed    *KeyedQueue // if this is one
	durable  bool        // it is given messages that have no other copy
}

// checksumSQL tells two messages apart that have the same id. A promoted standby that lacks the last commits gives their ids out again.
const checksumSQL = `hashtextextended(body, hashtextextended(headers, timestamp_hash(created_at::timestamp)))`

// unclaimedSQL is true of a row whose claim, if any, is older than a lease. Just after the clocks have changed, subtracting
// the lease from the local time and from the real time gives different results. A claim must be older than both.
func unclaimedSQL(lease string) string {
	return `(delivered_at IS NULL OR delivered_at < date_trunc('second', least(now() AT TIME ZONE {zone} - ` + lease + `,
  (now() - make_interval(secs => extract(epoch FROM ` + lease + `))) AT TIME ZONE {zone})))`
}

// unpausedSQL is true unless a queue is paused. key is the SQL for its QueueKey.
func unpausedSQL(key string) string {
	return "NOT EXISTS (" + fleet.PausedSQL + " AND queue = " + key + ")"
}

// Queue returns the transport for a queue of this database.
func (db *Store) Queue(settings config.Queue) *Queue {
	// Times are whole seconds on the database's clock. timestamp(0) would round
	// into the future, so now is truncated, as in Symfony.
	zone := pg.Literal(db.location.String())
	now := "date_trunc('second', now() AT TIME ZONE " + zone + ")"
	unclaimed := unclaimedSQL(fmt.Sprintf("interval '%d seconds'", int(settings.RedeliverTimeout.Seconds())))
	epoch := pg.EpochSQL(pg.Literal(settings.Table.SQL()))
	size := "(octet_length(body)::bigint + octet_length(headers))"
	return &Queue{db: db, settings: settings, key: fleet.QueueKey(settings), table: settings.Table.SQL(), macros: strings.NewReplacer(
		"{table}", settings.Table.SQL(),
		"{table_name}", pg.Literal(settings.Table.SQL()),
		"{table_key}", pg.Literal(settings.Table.Key()),
		"{epoch}", epoch,
		"{zone}", zone,
		"{now}", now,
		"{unclaimed}", strings.ReplaceAll(unclaimed, "{zone}", zone),
		"{clock}", "(now() AT TIME ZONE "+zone+")",
		// A delayed row is due at the next whole second, so that it is never early.
		"{due}", "CASE WHEN delay > interval '0' THEN date_trunc('second', (now() + delay + interval '999999 microseconds') AT TIME ZONE "+
			zone+") ELSE (SELECT "+now+") END",
		"{unpaused}", unpausedSQL(pg.Literal(fleet.QueueKey(settings))),
		"{size}", size,
		"{running_size}", "(sum(size::float8) OVER (ROWS UNBOUNDED PRECEDING))::bigint", // a sum of bigint is a slow numeric
		"{checksum}", checksumSQL,
		"{message}", fmt.Sprintf(`id, xmin, CASE WHEN %[1]s <= %[2]d THEN body
  ELSE '' END, CASE WHEN octet_length(headers) <= %[2]d THEN headers END,
%[1]s, created_at, available_at, delivered_at, (SELECT now() AT TIME ZONE %[3]s), (SELECT %[5]s), %[4]s`,
			size, envelope.MaxSize, zone, checksumSQL, epoch),
	)}
}

// DurableQueue is Queue for messages that have no other copy. It refuses a table that could forget them.
func (db *Store) DurableQueue(settings config.Queue) *Queue {
	q := db.Queue(settings)
	q.durable = true
	return q
}

// Lease implements transport.Holder.
func (q *Queue) Lease() time.Duration { return q.settings.RedeliverTimeout }

// sql fills in a statement's {macros}.
func (q *Queue) sql(statement string) string { return q.macros.Replace(statement) }

func (q *Queue) transact(ctx context.Context, begin string, fn func(context.Context, pgx.Tx) error) error {
	return q.transactLong(ctx, begin, 0, fn)
}

func (q *Queue) transactLong(ctx context.Context, begin string, more time.Duration, fn func(context.Context, pgx.Tx) error) error {
	if err := q.db.learnName(ctx); err != nil {
		return err
	}
	return q.db.TransactWithin(ctx, begin, more, func(ctx context.Context, tx pgx.Tx) error {
		if err := q.require(ctx, tx, (*Shape).CheckQueue); err != nil {
			return err
		}
		return q.explain(fn(ctx, tx))
	})
}

// commitSQL has a queue with keys wait for the disk even where the database would
// not. Otherwise a crash could bring a message back while the next of its key is running.
func (q *Queue) commitSQL() string {
	if q.keyed == nil {
		return ""
	}
	return pg.DurableSQL
}

func (q *Queue) explain(err error) error { return q.db.ExplainTable(q.settings.Table, err) }

// scanMessage reads {message}, and one column more that says whether it is claimed.
func (q *Queue) scanMessage(row pgx.CollectableRow) (*transport.Message, error) {
	var claimed bool
	m, err := q.scanWith(row, &claimed)
	m.Claimed = claimed
	return m, err
}

// collectPlaced reads rows of {message} and the ctid.
func (q *Queue) collectPlaced(ctx context.Context, tx pgx.Tx, rows pgx.Rows) ([]*transport.Message, error) {
	messages, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (*transport.Message, error) {
		var ctid pgtype.TID
		m, err := q.scanWith(row, &ctid)
		receiptOf(m).ctid = ctid
		return m, err
	})
	if n := len(messages); n > 0 && messages[n-1].Size > 1<<20 {
		// pgx keeps the buffer of the last row until another row has replaced its columns up to the headers. This query frees a large one.
		_, err = tx.Exec(ctx, "SELECT NULL, NULL, NULL, NULL")
	}
	return messages, err
}

func (q *Queue) scanWith(row pgx.CollectableRow, last any) (*transport.Message, error) {
	r := &receipt{queue: q, database: *q.db.name.Load()}
	m := &transport.Message{Receipt: r}
	r.message = m
	var now time.Time
	var headers pgtype.Text
	err := row.Scan(&r.id, &r.version.xmin, &m.Body, &headers, &m.Size, &r.createdAt,
		&r.availableAt, &r.version.deliveredAt, &now, &r.epoch, &r.checksum, last)
	r.times = r.times.with(r.version.deliveredAt)
	m.Headers, r.headersUnread = headers.String, !headers.Valid
	m.ID, m.Waited = strconv.FormatInt(r.id, 10), max(now.Sub(r.availableAt.Time), -config.MaxDelay)
	if r.availableAt.InfinityModifier == pgtype.Infinity {
		m.Waited = -config.MaxDelay
	}
	return m, err
}
