package postgres

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/transport"
)

// lockSQL leaves xmin out of the WHERE clause, so that it waits for a commit of
// ours that is still on its way and then sees the result. ORDER BY id keeps the
// planner on the primary key, and two workers from deadlocking.
const lockSQL = `SELECT id, xmin, {checksum}, ctid FROM ONLY {table} WHERE id = ANY($1) ORDER BY id FOR UPDATE`

// These address rows that lockSQL holds, whose ctid cannot change.
const (
	deleteSQL   = `DELETE FROM ONLY {table} WHERE ctid = ANY($1)`
	refreshSQL  = `UPDATE ONLY {table} SET delivered_at = {now} WHERE ctid = ANY($1) RETURNING xmin`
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

// lock is the fence: it locks the messages' rows, and tells those that are still
// the version that we read from the others. All changes to claimed rows follow it, but for deleteInPlace.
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
	for _, m := range messages {
		r := receiptOf(m)
		if _, refreshed := locked[rowVersion{r.id, r.nextVersion, r.checksum}]; refreshed {
			r.version = r.nextVersion
		}
		if ctid, ok := locked[rowVersion{r.id, r.version, r.checksum}]; ok {
			ours[r] = ctid
		} else {
			lost = append(lost, m)
		}
	}
	return ours, lost, nil
}

// fenced calls write with the rows that are still ours, in a transaction that may take longer than usual by more.
func (q *Queue) fenced(ctx context.Context, messages []*transport.Message, more time.Duration, write func(context.Context, pgx.Tx, held) error) (lost []*transport.Message, err error) {
	err = q.transactLong(ctx, beginWriteSQL, more, func(ctx context.Context, tx pgx.Tx) (err error) {
		var ours held
		if ours, lost, err = q.lock(ctx, tx, messages); len(ours) == 0 {
			return err
		}
		return write(ctx, tx, ours)
	})
	if err != nil {
		return nil, err
	}
	return lost, nil
}

// Refresh implements transport.Receiver.
func (q *Queue) Refresh(ctx context.Context, messages []*transport.Message) ([]*transport.Message, error) {
	lost, err := q.fenced(ctx, messages, 0, func(ctx context.Context, tx pgx.Tx, ours held) error {
		rows, _ := tx.Query(ctx, q.sql(refreshSQL), ours.ctids())
		versions, err := pgx.CollectRows(rows, pgx.RowTo[uint32])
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

// settle is a fenced write after which the messages are held no longer.
func (q *Queue) settle(ctx context.Context, messages []*transport.Message, write func(context.Context, pgx.Tx, held) error) ([]*transport.Message, error) {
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
	if len(messages) >= manyToDelete && !slices.ContainsFunc(messages, func(m *transport.Message) bool { return receiptOf(m).suspect }) {
		if err := q.deleteInPlace(ctx, messages); !errors.Is(err, errMoved) {
			return nil, err
		}
	}
	return q.settle(ctx, messages, q.delete)
}

// manyToDelete is where a try at deleteInPlace pays.
const manyToDelete = 8

var errMoved = Problem("a row has moved")

// deleteInPlace deletes exactly these versions of these rows, or nothing.
func (q *Queue) deleteInPlace(ctx context.Context, messages []*transport.Message) error {
	var ctids []pgtype.TID
	var versions []uint32
	left := make(map[rowVersion]bool, len(messages))
	for _, m := range messages {
		r := receiptOf(m)
		if !r.ctid.Valid || r.nextVersion != 0 {
			return errMoved
		}
		ctids = append(ctids, r.ctid)
		left[rowVersion{r.id, r.version, r.checksum}] = true
		if !slices.Contains(versions, r.version) {
			versions = append(versions, r.version)
		}
	}
	err := q.transact(ctx, beginWriteSQL, func(ctx context.Context, tx pgx.Tx) error {
		var row rowVersion
		rows, _ := tx.Query(ctx, q.sql(deleteInPlaceSQL), ctids, versions)
		tag, err := pgx.ForEachRow(rows, []any{&row.id, &row.xmin, &row.checksum}, func() error {
			delete(left, row)
			return nil
		})
		if err == nil && (len(left) > 0 || tag.RowsAffected() != int64(len(messages))) {
			return errMoved
		}
		return err
	})
	if err == nil {
		q.forget(messages)
	}
	return err
}

func (q *Queue) delete(ctx context.Context, tx pgx.Tx, ours held) error {
	var batch pgx.Batch
	q.queueWrite(&batch, len(ours), q.sql(deleteSQL), ours.ctids())
	q.queueAcquittal(&batch, ours, false)
	return tx.SendBatch(ctx, &batch).Close()
}
