package postgres

import (
	"cmp"
	"context"
	"errors"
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
const lockSQL = `SELECT ` + rowStateSQL + ` FROM ONLY {table} WHERE id = ANY($1) ORDER BY id FOR UPDATE`

const existsSQL = `SELECT EXISTS (SELECT FROM ONLY {table} WHERE id = $1)`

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
const deleteInPlaceSQL = `DELETE FROM ONLY {table} WHERE ctid = ANY($1) AND xmin = ANY($2) AND (SELECT {epoch}) = ALL($3)
RETURNING id, xmin, {checksum}`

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

// lock is the fence. It locks the messages' rows, and returns as lost the messages whose rows are no longer
// the version that we read. Every change to a claimed row comes after it, except for deleteInPlace.
func (q *Queue) lock(ctx context.Context, tx pgx.Tx, messages []*transport.Message) (ours held, lost []*transport.Message, err error) {
	ids := make([]int64, len(messages))
	for i, m := range messages {
		ids[i] = receiptOf(m).id
	}
	rows, _ := tx.Query(ctx, q.sql(lockSQL), ids)
	locked, err := pgx.CollectRows(rows, scanRowState)
	if err != nil {
		return nil, nil, err
	}
	ours = make(held, len(messages))
	var doubted []pgtype.TID
	for _, m := range messages {
		r := receiptOf(m)
		i, found := slices.BinarySearchFunc(locked, r.id, func(row rowState, id int64) int { return cmp.Compare(row.id, id) })
		if !found || !r.shows(locked[i]) {
			lost = append(lost, m)
			continue
		}
		row := locked[i]
		trusted, err := q.follow(ctx, tx, r, row)
		if err != nil {
			return nil, nil, err
		} else if trusted {
			ours[r] = row.ctid
		} else {
			lost, doubted = append(lost, m), append(doubted, row.ctid)
		}
	}
	if len(doubted) > 0 {
		_, err = tx.Exec(ctx, q.sql(releaseSQL), doubted)
	}
	return ours, lost, err
}

// follow brings a receipt up to date with its row, and reports whether its claim still counts.
func (q *Queue) follow(ctx context.Context, tx pgx.Tx, r *receipt, row rowState) (bool, error) {
	if row.epoch != r.epoch {
		if counts, err := q.countsIn(ctx, tx, r, row); !counts {
			return false, err
		}
		r.epoch, r.ctid, r.nextVersion = row.epoch, pgtype.TID{}, version{}
	}
	r.version = row.version
	return true, nil
}

// countsIn reports whether a claim that another epoch still shows can be kept. A copy of the database may lack what a handler
// wrote, if that handler has ended by now. It may also lack the delete of the message before it in its key's line. Only
// the very version that we wrote shows that it has, since the row may have been claimed twice within a second.
// A snapshot of the disk is a copy that keeps its lineage, so it cannot be told from a restart.
func (q *Queue) countsIn(ctx context.Context, tx pgx.Tx, r *receipt, row rowState) (bool, error) {
	if r.lineage == "" { // it has only been read
		return true, nil
	}
	lineage, err := q.db.lineageIn(ctx, tx, row.epoch)
	if err != nil {
		return false, err
	}
	isCopy := lineage != r.lineage
	mayBeCopy := isCopy || pg.HasRestarted(r.epoch, row.epoch)
	if isCopy && !r.inHandler.Load() || mayBeCopy && r.inLine && !r.hasVersion(row.xmin) {
		return false, nil
	}
	var overtakes bool
	if r.after != 0 {
		err = tx.QueryRow(ctx, q.sql(existsSQL), r.after).Scan(&overtakes)
	}
	if err != nil || overtakes {
		return false, err
	}
	r.lineage = lineage
	return true, nil
}

// fenced calls write in a transaction, with the rows that are still ours. more is added to the usual time limit.
func (q *Queue) fenced(
	ctx context.Context, messages []*transport.Message, more time.Duration, write func(context.Context, pgx.Tx, held) error,
) (lost []*transport.Message, err error) {
	err = q.transactLong(ctx, pg.BeginWriteSQL+q.commitSQL(), more, func(ctx context.Context, tx pgx.Tx) (err error) {
		var ours held
		ours, lost, err = q.lock(ctx, tx, messages)
		if err != nil || len(ours) == 0 {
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
			r.times = r.times.with(r.nextVersion.deliveredAt)
		}
		_, err = q.note(ctx, tx, slices.DeleteFunc(slices.Clone(messages), func(m *transport.Message) bool { return !ours.has(m) }))
		return err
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
	if !slices.ContainsFunc(messages, func(m *transport.Message) bool { return receiptOf(m).recovered }) {
		if err := q.deleteInPlace(ctx, messages); !errors.Is(err, errMoved) {
			return nil, err
		}
	}
	return q.settle(ctx, messages, q.delete)
}

var errMoved = pg.Problem("a row has moved")

// deleteInPlace deletes exactly these versions of these rows, or nothing.
func (q *Queue) deleteInPlace(ctx context.Context, messages []*transport.Message) error {
	var ctids []pgtype.TID
	var versions []uint32
	var epochs []string
	left, ours := make(map[rowVersion]bool, len(messages)), make(held, len(messages))
	for _, m := range messages {
		r := receiptOf(m)
		if !r.ctid.Valid || r.nextVersion.xmin != 0 {
			return errMoved
		}
		ctids = append(ctids, r.ctid)
		left[rowVersion{r.id, r.version.xmin, r.checksum}], ours[r] = true, r.ctid
		versions, epochs = addOnce(versions, r.version.xmin), addOnce(epochs, r.epoch)
	}
	err := q.transact(ctx, pg.BeginWriteSQL+q.commitSQL(), func(ctx context.Context, tx pgx.Tx) error {
		var row rowVersion
		rows, _ := tx.Query(ctx, q.sql(deleteInPlaceSQL), ctids, versions, epochs)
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
