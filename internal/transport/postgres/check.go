package postgres

import (
	"context"

	"msgctl/internal/pg"

	"github.com/jackc/pgx/v5"
)

// deniedSequenceSQL names a table's sequence, if we lack the privilege to use it.
const deniedSequenceSQL = `
SELECT coalesce((SELECT s FROM pg_attribute a, pg_get_serial_sequence(a.attrelid::regclass::text, a.attname) s
  WHERE a.attrelid = to_regclass({table_name}) AND a.attname = 'id'
    AND a.attidentity = '' AND NOT has_sequence_privilege(s, 'USAGE, UPDATE')), '')`

// These touch no row, but meet every check of privileges and columns.
const (
	tryInsertSQL = `INSERT INTO {table} (body, headers, queue_name, created_at, available_at) SELECT '', '', '', {now}, {now} WHERE false`
	tryUpdateSQL = `UPDATE {table} SET delivered_at = {now} WHERE false RETURNING {message}`
	tryDeleteSQL = `DELETE FROM {table} WHERE false`
)

// CheckSend implements transport.Sender.
func (q *Queue) CheckSend(ctx context.Context) error {
	return q.transact(ctx, pg.BeginWriteSQL, func(ctx context.Context, tx pgx.Tx) error {
		if err := q.requireForInsert(ctx, tx); err != nil {
			return err
		}
		var sequence string
		if err := tx.QueryRow(ctx, q.sql(deniedSequenceSQL)).Scan(&sequence); err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, q.sql(tryInsertSQL)); err != nil || sequence == "" {
			return err
		}
		return pg.Problem("permission denied for sequence %s in %s: grant the role USAGE on it", sequence, q.db.Database())
	})
}

// CheckReceive implements transport.Receiver. A locked table passes the check, so that the worker can still start on its other tables.
func (q *Queue) CheckReceive(ctx context.Context) error {
	err := q.transact(ctx, pg.BeginWriteSQL, func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, q.sql(tryUpdateSQL+";"+tryDeleteSQL))
		return err
	})
	if pg.GaveUpWaiting(err) {
		return nil
	}
	return err
}
