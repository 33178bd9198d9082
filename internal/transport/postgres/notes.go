package postgres

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/transport"
)

// noteSQL commits with a claim or a refresh, so that everything a worker holds is noted in msgctl.claims. A note has
// the epoch of its versions, or none if those are from several. It is never overwritten in another epoch, and the first
// column says whether it was written. The others give those of the new rows $7 that an earlier worker held when it died.
const noteSQL = `
WITH noted AS (
  INSERT INTO msgctl.claims AS c (worker, table_name, queue_name, versions, only_table, timeout, alone, noted_at,
    epoch, ids, claimed_from, claimed_until)
  VALUES ($1, $2, $3, $4::xid[], $5, $6, $8, now(), CASE WHEN {epoch} = ALL($9) THEN {epoch} ELSE '' END, $10::bigint[], $11, $12)
  ON CONFLICT (worker, table_name, queue_name) DO UPDATE SET versions = excluded.versions, alone = excluded.alone, noted_at = now(),
    epoch = excluded.epoch, ids = excluded.ids, claimed_from = excluded.claimed_from, claimed_until = excluded.claimed_until
  WHERE c.epoch = {epoch} RETURNING true)
SELECT written, coalesce(id, 0), created_at, coalesce(deaths, 0), coalesce(blamed, 0)
FROM (SELECT EXISTS (TABLE noted) AS written) n LEFT JOIN msgctl.suspects ON table_name = $2 AND id = ANY($7)`

// note is a row c of msgctl.claims, as noteColumnsSQL gives it.
type note struct {
	Worker, Queue    string
	Versions         []uint32
	Epoch            pgtype.Text
	IDs              []int64
	From, Until      pgtype.Timestamp
	OnlyTable, Alone bool
}

const noteColumnsSQL = `c.worker, c.queue_name, c.versions::xid[], c.epoch, c.ids::bigint[], c.claimed_from, c.claimed_until, c.only_table`

// args are those of notedSQL.
func (n note) args() []any {
	return []any{n.Queue, n.Versions, n.Epoch, n.IDs, n.From, n.Until, n.Worker}
}

// notedSQL is true of the rows that are still claimed as a note has them. A row that has changed hands has another xmin. In another
// epoch the xmin says nothing, and the id and the time of the claim take its place. Two workers
// can claim a row in the same second, so a row is then left alone if another note has it in its present version.
const notedSQL = `queue_name = $1 AND delivered_at IS NOT NULL AND CASE WHEN $3::text <> {epoch}
  THEN id = ANY($4) AND delivered_at BETWEEN $5 AND $6 AND (id, xmin::text) NOT IN (
    SELECT noted, version::text FROM msgctl.claims c, unnest(ids::bigint[]) noted, unnest(versions::xid[]) version
    WHERE c.table_name = {table_key} AND c.queue_name = $1 AND c.worker <> $7)
  ELSE xmin = ANY($2) END`

const (
	takeOwnNoteSQL = `DELETE FROM msgctl.claims c WHERE worker = $1 AND table_name = $2 AND queue_name = $3 RETURNING ` +
		noteColumnsSQL + `, c.alone`
	notedClaimsSQL   = `SELECT ` + rowStateSQL + ` FROM ONLY {table} WHERE ` + notedSQL
	releaseStraysSQL = `UPDATE ONLY {table} SET delivered_at = NULL WHERE ctid = ANY($1) AND xmin = ANY($2)`
)

// note records that the worker holds these messages too, in the transaction that claims or refreshes them.
// It returns how many stray claims it has released.
func (q *Queue) note(ctx context.Context, tx pgx.Tx, messages []*transport.Message) (released int, err error) {
	c := q.db.claims
	if c == nil {
		return 0, nil
	}
	for _, m := range messages {
		if r := receiptOf(m); r.lineage == "" {
			r.lineage, err = q.db.lineageIn(ctx, tx, r.epoch)
			if err != nil {
				return 0, err
			}
		}
	}
	noting := c.turnToNote(q)
	noting.Lock()
	defer noting.Unlock()
	all, count := c.hold(q, messages)
	written, err := q.writeNote(ctx, tx, all, count == 1, messages)
	if err == nil && !written {
		released, err = q.releaseStrays(ctx, tx, all)
	}
	if err == nil && !written {
		_, err = q.writeNote(ctx, tx, all, count == 1, nil)
	}
	return released, q.db.ExplainSchema(err)
}

// writeNote also tells the new messages of the deaths that they were present at.
func (q *Queue) writeNote(ctx context.Context, tx pgx.Tx, all []claim, alone bool, fresh []*transport.Message) (written bool, err error) {
	byID := make(map[int64]*transport.Message, len(fresh))
	freshIDs := make([]int64, len(fresh))
	for i, m := range fresh {
		freshIDs[i] = receiptOf(m).id
		byID[freshIDs[i]] = m
	}
	versions, epochs, ids := []uint32{}, []string{}, make([]int64, len(all))
	var times span
	for i, held := range all {
		ids[i] = held.id
		versions = addOnce(addOnce(versions, held.version.xmin), held.nextVersion.xmin)
		epochs = addOnce(epochs, held.epoch)
		times = times.with(held.times.from).with(held.times.until)
	}
	c := q.db.claims
	rows, _ := tx.Query(ctx, q.sql(noteSQL), c.member.ID, q.settings.Table.Key(), q.settings.Name, versions,
		c.onlyTable, c.member.Timeout, freshIDs, alone, epochs, ids, times.from, times.until)
	var id int64
	var createdAt pgtype.Timestamp
	var deaths, soleDeaths int
	_, err = pgx.ForEachRow(rows, []any{&written, &id, &createdAt, &deaths, &soleDeaths}, func() error {
		// Once a slot may be reading the message, it must not change.
		if m := byID[id]; deaths > 0 && !receiptOf(m).looked && receiptOf(m).createdAt == createdAt {
			m.Deaths, m.SoleDeaths = deaths, soleDeaths
			receiptOf(m).recovered, receiptOf(m).uncounted = true, soleDeaths > 0
		}
		return nil
	})
	for _, m := range fresh {
		receiptOf(m).looked = true
	}
	return written, err
}

// addOnce leaves out the zero value.
func addOnce[T comparable](list []T, value T) []T {
	if value == *new(T) || slices.Contains(list, value) {
		return list
	}
	return append(list, value)
}

// releaseStrays removes the worker's note of another epoch. It releases the claims that the note has and the
// worker does not hold, which it settled in commits that a failover or a restore has undone.
func (q *Queue) releaseStrays(ctx context.Context, tx pgx.Tx, all []claim) (int, error) {
	rows, _ := tx.Query(ctx, takeOwnNoteSQL, q.db.claims.member.ID, q.settings.Table.Key(), q.settings.Name)
	old, err := pgx.CollectOneRow(rows, pgx.RowToStructByPos[note])
	if err != nil {
		return 0, err
	}
	rows, _ = tx.Query(ctx, q.sql(notedClaimsSQL), old.args()...)
	claimed, err := pgx.CollectRows(rows, scanRowState)
	if err != nil {
		return 0, err
	}
	var places []pgtype.TID
	var versions []uint32
	for _, row := range claimed {
		if !slices.ContainsFunc(all, func(held claim) bool { return held.shows(row) }) {
			places, versions = append(places, row.ctid), append(versions, row.xmin)
		}
	}
	if len(places) == 0 {
		return 0, nil
	}
	tag, err := tx.Exec(ctx, q.sql(releaseStraysSQL), places, versions)
	return int(tag.RowsAffected()), err
}
