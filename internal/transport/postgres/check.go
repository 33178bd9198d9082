package postgres

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
)

// tableSQL says whether a table is plain, and names its sequence if we lack the privilege to use that sequence.
const tableSQL = `
SELECT c.relkind = 'r' AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
  coalesce((SELECT s FROM pg_attribute a, pg_get_serial_sequence(c.oid::regclass::text, a.attname) s
    WHERE a.attrelid = c.oid AND a.attname = 'id' AND a.attidentity = '' AND NOT has_sequence_privilege(s, 'USAGE, UPDATE')), '')
FROM pg_class c WHERE c.oid = to_regclass($1)`

// These touch no row, but meet every check of privileges and columns.
const (
	tryInsertSQL = `INSERT INTO {table} (body, headers, queue_name, created_at, available_at) SELECT '', '', '', {now}, {now} WHERE false`
	tryUpdateSQL = `UPDATE {table} SET delivered_at = {now} WHERE false RETURNING {message}`
	tryDeleteSQL = `DELETE FROM {table} WHERE false`
)

// CheckSend implements transport.Sender.
func (q *Queue) CheckSend(ctx context.Context) error {
	return q.transact(ctx, beginWriteSQL, func(ctx context.Context, tx pgx.Tx) error {
		sequence, err := q.checkTable(ctx, tx)
		if err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, q.sql(tryInsertSQL)); err != nil || sequence == "" {
			return err
		}
		return Problem("permission denied for sequence %s in %s: grant the role USAGE on it", sequence, q.db.Database())
	})
}

// CheckReceive implements transport.Receiver. A locked table passes the check, so that the worker can still start on its other tables.
func (q *Queue) CheckReceive(ctx context.Context) error {
	err := q.transact(ctx, beginWriteSQL, func(ctx context.Context, tx pgx.Tx) error {
		if _, err := q.checkTable(ctx, tx); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, q.sql(tryUpdateSQL+";"+tryDeleteSQL))
		return err
	})
	if GaveUpWaiting(err) {
		return nil
	}
	return err
}

// checkTable refuses a table in which a ctid, by which we address locked rows,
// could mean more than one row.
func (q *Queue) checkTable(ctx context.Context, tx pgx.Tx) (deniedSequence string, err error) {
	var plain bool
	err = tx.QueryRow(ctx, tableSQL, q.settings.Table.SQL()).Scan(&plain, &deniedSequence)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return "", q.db.missing(q.settings.Table)
	case err == nil && !plain:
		return "", Problem("%q is a view, or a partitioned or inherited table, which msgctl does not support: give table_name a plain table", string(q.settings.Table))
	}
	return deniedSequence, err
}
