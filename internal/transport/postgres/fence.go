package postgres

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

// lockSQL leaves xmin out of the WHERE clause, so that it waits for a commit of
// ours that is still on its way and then sees the result. ORDER BY id keeps the
// planner on the primary key, and two workers from deadlocking.
const lockSQL = `SELECT id, xmin, {checksum}, ctid FROM ONLY {table} WHERE id = ANY($1) ORDER BY id FOR UPDATE`

// rewrittenSQL is true of a row that was last written by a change of its table's definition, such as ALTER TABLE ... TYPE.
// Such a change gives every row a new xmin, and gives the same xmin to the catalog's entry for the table or for its indexes.
const rewrittenSQL = `xmin = ANY(ARRAY(SELECT c.xmin FROM pg_class c WHERE c.oid = to_regclass({table_name})
  OR c.oid = ANY(ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = to_regclass({table_name})))))`

const findRewrittenSQL = `SELECT id, xmin, {checksum}, delivered_at FROM ONLY {table} WHERE id = ANY($1) AND ` +
	rewrittenSQL + ` ORDER BY id`

// These address rows that lockSQL holds, whose ctid cannot change.
const (
	deleteSQL   = `DELETE FROM ONLY {table} WHERE ctid = ANY($1)`
	refreshSQL  = `UPDATE ONLY {table} SET delivered_at = {now} WHERE ctid = ANY($1) RETURNING xmin, delivered_at`
	releaseSQL  = `UPDATE ONLY {table} SET delivered_at = NULL WHERE ctid = ANY($1)`
	postponeSQL = `
UPDATE ONLY {table} m SET delivered_at = NULL, available_at = {due}
FROM (SELECT $2::interval AS delay) d WHERE m.ctid = ANY($1)`
)

// deleteInPlaceSQL is fenced by itself, and needs no index. It finds only rows that nothing has moved since their claim.
const deleteInPlaceSQL = `DELETE FROM ONLY {table} WHERE ctid = ANY($1) AND xmin = ANY($2) RETURNING id, xmin, {checksum}`

// held is the rows that a transaction has locked and that are still ours.
type held map[*receipt]pgtype.TID

func (h held) has(m *transport.Message) bool {
	_, ok := h[receiptOf(m)]
	return ok
}

func (h held) ctids() []pgtype.TID {
	ctids := make([]pgtype.TID, 0, len(h))
	for _, ctid := range h {
		ctids = append(ctids, ctid)
	}
	return ctids
}

type rowVersion struct {
	id       int64
	xmin     uint32
	checksum int64
}

func (r *receipt) rowAt(v version) rowVersion { return rowVersion{r.id, v.xmin, r.checksum} }

// lock is the fence. It locks the messages' rows, and returns as lost the messages whose rows are no longer
// the version that we read. Every change to a claimed row comes after it, except for deleteInPlace.
func (q *Queue) lock(ctx context.Context, tx pgx.Tx, messages []*transport.Message) (ours held, lost []*transport.Message, err error) {
	ids := make([]int64, len(messages))
	for i, m := range messages {
		ids[i] = receiptOf(m).id
	}
	var row rowVersion
	var ctid pgtype.TID
	locked := make(map[rowVersion]pgtype.TID, len(ids))
	rows, _ := tx.Query(ctx, q.sql(lockSQL), ids)
	if _, err := pgx.ForEachRow(rows, []any{&row.id, &row.xmin, &row.checksum, &ctid}, func() error {
		locked[row] = ctid
		return nil
	}); err != nil {
		return nil, nil, err
	}
	ours = make(held, len(messages))
	keepOurs := func(m *transport.Message) bool {
		r := receiptOf(m)
		if _, refreshed := locked[r.rowAt(r.nextVersion)]; refreshed {
			r.version = r.nextVersion
		}
		ctid, ok := locked[r.rowAt(r.version)]
		if ok {
			ours[r] = ctid
		}
		return ok
	}
	lost = slices.DeleteFunc(slices.Clone(messages), keepOurs)
	if len(locked) > len(ours) {
		if err := q.followRewrite(ctx, tx, lost); err != nil {
			return nil, nil, err
		}
		lost = slices.DeleteFunc(lost, keepOurs)
	}
	return ours, lost, nil
}

// followRewrite updates the xmin of each message whose row was copied by a rewrite of the table, if the row's claim is unchanged.
func (q *Queue) followRewrite(ctx context.Context, tx pgx.Tx, messages []*transport.Message) error {
	receipts := map[int64]*receipt{}
	for _, m := range messages {
		receipts[receiptOf(m).id] = receiptOf(m)
	}
	var row rowVersion
	var deliveredAt pgtype.Timestamp
	rows, _ := tx.Query(ctx, q.sql(findRewrittenSQL), slices.Collect(maps.Keys(receipts)))
	_, err := pgx.ForEachRow(rows, []any{&row.id, &row.xmin, &row.checksum, &deliveredAt}, func() error {
		r := receipts[row.id]
		if row.checksum == r.checksum && (deliveredAt == r.version.deliveredAt || deliveredAt.Valid && deliveredAt == r.nextVersion.deliveredAt) {
			r.version = version{row.xmin, deliveredAt}
		}
		return nil
	})
	return err
}

// fenced calls write in a transaction, with the rows that are still ours. more is added to the usual time limit.
func (q *Queue) fenced(
	ctx context.Context, messages []*transport.Message, more time.Duration, write func(context.Context, pgx.Tx, held) error,
) (lost []*transport.Message, err error) {
	err = q.transactLong(ctx, pg.BeginWriteSQL, more, func(ctx context.Context, tx pgx.Tx) (err error) {
		var ours held
		ours, lost, err = q.lock(ctx, tx, messages)
		if len(ours) == 0 {
			return err
		}
		return write(ctx, tx, ours)
	})
	if err != nil {
		return nil, err
	}
	return lost, nil
}

// Refresh implements transport.Receiver. It passes over rows that a Work has locked, which nobody can take.
func (q *Queue) Refresh(ctx context.Context, messages []*transport.Message) ([]*transport.Message, error) {
	messages = slices.DeleteFunc(slices.Clone(messages), func(m *transport.Message) bool { return !receiptOf(m).inUse.TryLock() })
	if len(messages) == 0 {
		return nil, nil
	}
	defer stopUsing(messages)
	lost, err := q.fenced(ctx, messages, 0, func(ctx context.Context, tx pgx.Tx, ours held) error {
		rows, _ := tx.Query(ctx, q.sql(refreshSQL), ours.ctids())
		versions, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (v version, _ error) {
			err := row.Scan(&v.xmin, &v.deliveredAt)
			return v, err
		})
		if err != nil || len(versions) == 0 {
			return err
		}
		for r := range ours {
			r.nextVersion = versions[0] // one transaction wrote them all
		}
		return q.note(ctx, tx, slices.DeleteFunc(slices.Clone(messages), func(m *transport.Message) bool { return !ours.has(m) }))
	})
	q.forget(lost)
	return lost, err
}

func stopUsing(messages []*transport.Message) {
	for _, m := range messages {
		receiptOf(m).inUse.Unlock()
	}
}

// settle is a fenced write after which the messages are held no longer.
func (q *Queue) settle(
	ctx context.Context, messages []*transport.Message, write func(context.Context, pgx.Tx, held) error,
) ([]*transport.Message, error) {
	lost, err := q.fenced(ctx, messages, 0, write)
	if err == nil {
		q.forget(messages)
	}
	return lost, err
}

// Release implements transport.Receiver.
func (q *Queue) Release(ctx context.Context, messages []*transport.Message, delay time.Duration) ([]*transport.Message, error) {
	if delay == 0 {
		defer q.cursor.rewind()
	}
	return q.settle(ctx, messages, func(ctx context.Context, tx pgx.Tx, ours held) error {
		var batch pgx.Batch
		if delay > 0 {
			q.queueWrite(&batch, len(ours), q.sql(postponeSQL), ours.ctids(), delay)
		} else {
			q.queueWrite(&batch, len(ours), q.sql(releaseSQL), ours.ctids())
		}
		q.queueNotify(&batch)
		return tx.SendBatch(ctx, &batch).Close()
	})
}

// Delete implements transport.Receiver.
func (q *Queue) Delete(ctx context.Context, messages []*transport.Message) ([]*transport.Message, error) {
	if len(messages) >= manyToDelete && !slices.ContainsFunc(messages, func(m *transport.Message) bool { return receiptOf(m).recovered }) {
		if err := q.deleteInPlace(ctx, messages); !errors.Is(err, errMoved) {
			return nil, err
		}
	}
	return q.settle(ctx, messages, q.delete)
}

// manyToDelete is the number of messages from which it pays to try deleteInPlace first.
const manyToDelete = 8

var errMoved = pg.Problem("a row has moved")

// deleteInPlace deletes exactly these versions of these rows, or nothing.
func (q *Queue) deleteInPlace(ctx context.Context, messages []*transport.Message) error {
	var ctids []pgtype.TID
	var versions []uint32
	left, ours := make(map[rowVersion]bool, len(messages)), make(held, len(messages))
	for _, m := range messages {
		r := receiptOf(m)
		if !r.ctid.Valid || r.nextVersion.xmin != 0 {
			return errMoved
		}
		ctids = append(ctids, r.ctid)
		left[r.rowAt(r.version)], ours[r] = true, r.ctid
		if !slices.Contains(versions, r.version.xmin) {
			versions = append(versions, r.version.xmin)
		}
	}
	err := q.transact(ctx, pg.BeginWriteSQL, func(ctx context.Context, tx pgx.Tx) error {
		var row rowVersion
		rows, _ := tx.Query(ctx, q.sql(deleteInPlaceSQL), ctids, versions)
		tag, err := pgx.ForEachRow(rows, []any{&row.id, &row.xmin, &row.checksum}, func() error {
			delete(left, row)
			return nil
		})
		if err != nil {
			return err
		} else if len(left) > 0 || tag.RowsAffected() != int64(len(messages)) {
			return errMoved
		}
		return q.writeHistory(ctx, tx, ours)
	})
	if err == nil {
		q.forget(messages)
	}
	return err
}

func (q *Queue) delete(ctx context.Context, tx pgx.Tx, ours held) error {
	return q.deleteAfter(ctx, tx, new(pgx.Batch), ours)
}

// deleteAfter sends the delete in one round trip with the statements of a batch.
func (q *Queue) deleteAfter(ctx context.Context, tx pgx.Tx, batch *pgx.Batch, ours held) error {
	q.queueWrite(batch, len(ours), q.sql(deleteSQL), ours.ctids())
	q.queueDeathsUpdate(batch, ours, false)
	if err := tx.SendBatch(ctx, batch).Close(); err != nil {
		return err
	}
	return q.writeHistory(ctx, tx, ours)
}
