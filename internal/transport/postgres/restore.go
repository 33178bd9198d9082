package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/envelope"
	"msgctl/internal/pg"
)

// Row is a message as an export has it.
type Row struct {
	envelope.Encoded
	ID                     int64 // 0 if it is to get a new one
	MessageID              string
	CreatedAt, AvailableAt time.Time
}

// freeIDsSQL finds those of the ids $1 that no row has, and that the table will not give out again.
const freeIDsSQL = `
SELECT wanted FROM unnest($1::bigint[]) wanted
WHERE wanted BETWEEN 1 AND (SELECT pg_sequence_last_value(pg_get_serial_sequence({table_name}, 'id')))
  AND NOT EXISTS (SELECT FROM ONLY {table} WHERE id = wanted OFFSET 0)`

const restoreSQL = `
INSERT INTO {table} (id, body, headers, queue_name, created_at, available_at) OVERRIDING SYSTEM VALUE
SELECT coalesce(nullif(id, 0), nextval((SELECT pg_get_serial_sequence({table_name}, 'id')::regclass))),
  body, headers, $1::text, created_at, available_at
FROM unnest($2::bigint[], $3::text[], $4::text[], $5::timestamp[], $6::timestamp[]) m(id, body, headers, created_at, available_at)`

// Restoring calls fn in a transaction for Restore, for as long as ctx allows.
func (db *Store) Restoring(ctx context.Context, fn func(pgx.Tx) error) error {
	if err := db.learnName(ctx); err != nil {
		return err
	}
	return db.Transact(ctx, `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '5s';`+pg.PinPlansSQL+pg.DurableSQL, fn)
}

// Restore inserts rows, each under its old id if that is free. A message without a message id of its own gets one
// from its row's Fingerprint. If the new row has another fingerprint, the old message id is added as a header.
func (q *Queue) Restore(ctx context.Context, tx pgx.Tx, rows []Row) error {
	if err := q.requireForInsert(ctx, tx); err != nil {
		return err
	}
	ids := make([]int64, len(rows))
	for i, row := range rows {
		ids[i] = row.ID
	}
	r, free := &receipt{queue: q, database: *q.db.name.Load()}, map[int64]bool{}
	found, _ := tx.Query(ctx, q.sql(freeIDsSQL), ids)
	if _, err := pgx.ForEachRow(found, []any{&r.id}, func() error {
		free[r.id] = true
		return nil
	}); err != nil {
		return q.explain(err)
	}
	var bodies, headers []string
	var created, available []pgtype.Timestamp
	stored := func(t time.Time) pgtype.Timestamp { return pgtype.Timestamp{Time: t.In(q.db.location), Valid: true} }
	for i, row := range rows {
		if !free[row.ID] {
			ids[i] = 0
		}
		delete(free, row.ID)
		r.id, r.createdAt = ids[i], stored(row.CreatedAt)
		if row.MessageID != "" && r.Fingerprint(row.Body) != row.MessageID {
			row.Encoded = row.WithMessageID(row.MessageID)
		}
		bodies, headers = append(bodies, row.Body), append(headers, row.Headers)
		created, available = append(created, r.createdAt), append(available, stored(row.AvailableAt))
	}
	var batch pgx.Batch
	q.queueWrite(&batch, len(rows), q.sql(restoreSQL), q.settings.Name, ids, bodies, headers, created, available)
	q.queueNotify(&batch)
	return q.explain(tx.SendBatch(ctx, &batch).Close())
}
