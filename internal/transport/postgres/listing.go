package postgres

import (
	"context"
	"slices"
	"sort"
	"strconv"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

// spread is how many ids a listing may try for each row of its queue. If other queues' rows would take more, it notes its own ids.
const spread = 4

const idsSQL = `SELECT id FROM {table} WHERE queue_name = $1`

// idRangeSQL keeps the planner from looking for each end along the primary key, past the rows of all other queues.
const idRangeSQL = `SELECT coalesce(min(id), 1), coalesce(max(id), 0), count(*) FROM (` + idsSQL + ` OFFSET 0) m`

// amongSQL is true of the rows of queue $1 with an id in $2. Only the primary key can serve it, whatever the statistics say.
const amongSQL = `queue_name || '' = $1 AND id = ANY($2)`

// pageSQL reads up to $3 rows, stopping once it has $4 bytes.
const pageSQL = `
SELECT {message}, NOT {unclaimed} FROM (
  SELECT *, sum({size}) OVER (ORDER BY id) - {size} AS before FROM (
    SELECT id, xmin, body, headers, created_at, available_at, delivered_at FROM {table}
    WHERE ` + amongSQL + ` ORDER BY id LIMIT $3) page) sized
WHERE before < $4 ORDER BY id`

// purgeSQL spares a row that may mention $3. A body that does not end in a brace may be in base64.
const purgeSQL = `
DELETE FROM ONLY {table} WHERE ` + amongSQL + ` AND {unclaimed}
  AND ($3 = '' OR body LIKE '%}' AND strpos(body, $3) = 0 AND strpos(headers, $3) = 0)`

// listing is some rows of a queue: those with these ids, or else all from first to last.
type listing struct {
	*Queue
	ids         []int64
	first, last int64
}

// Browse implements transport.Browser. Ids only grow, so the highest one fixes the set.
func (q *Queue) Browse(ctx context.Context, ids []string) (transport.Listing, error) {
	l := &listing{Queue: q, first: 1}
	for _, id := range ids {
		if n, err := strconv.ParseInt(id, 10, 64); err == nil && strconv.FormatInt(n, 10) == id {
			l.ids = append(l.ids, n)
		}
	}
	err := q.read(ctx, pg.BeginReadSQL+pg.PinPlansSQL, func(tx pgx.Tx) error {
		if len(ids) > 0 {
			return nil
		}
		return l.findAll(ctx, tx)
	})
	slices.Sort(l.ids)
	return l, err
}

func (l *listing) findAll(ctx context.Context, tx pgx.Tx) error {
	var count uint64
	err := tx.QueryRow(ctx, l.sql(idRangeSQL), l.settings.Name).Scan(&l.first, &l.last, &count)
	if err != nil || count == 0 || uint64(l.last-l.first) < spread*count {
		return err
	}
	l.first, l.last = 1, 0
	rows, _ := tx.Query(ctx, l.sql(idsSQL), l.settings.Name)
	l.ids, err = pgx.AppendRows(make([]int64, 0, count), rows, pgx.RowTo[int64])
	return err
}

// candidates returns up to n ids that may be the listing's, after the given one if that is not nil.
func (l *listing) candidates(after *int64, n int) (ids []int64) {
	if len(l.ids) > 0 {
		start := 0
		if after != nil {
			start = sort.Search(len(l.ids), func(i int) bool { return l.ids[i] > *after })
		}
		return l.ids[start:min(start+n, len(l.ids))]
	}
	id := l.first - 1
	if after != nil {
		id = *after
	}
	for ; id < l.last && len(ids) < n; id++ {
		ids = append(ids, id+1)
	}
	return ids
}

// Page implements transport.Listing.
func (l *listing) Page(ctx context.Context, after *transport.Message, limit transport.Limit) (page []*transport.Message, err error) {
	var from *int64
	if after != nil {
		from = &receiptOf(after).id
	}
	for len(page) == 0 && err == nil {
		ids := l.candidates(from, max(2*limit.Count, 1000))
		if len(ids) == 0 {
			break
		}
		from = &ids[len(ids)-1]
		err = l.read(ctx, pg.BeginReadSQL+pg.PinPlansSQL, func(tx pgx.Tx) error {
			rows, _ := tx.Query(ctx, l.sql(pageSQL), l.settings.Name, ids, limit.Count, limit.Bytes)
			page, err = pgx.CollectRows(rows, l.scanMessage)
			return err
		})
	}
	return page, err
}

// Purge implements transport.Purger.
func (l *listing) Purge(ctx context.Context, spare string, deleted func(int)) error {
	const pageSize = 2000
	for ids := l.candidates(nil, pageSize); len(ids) > 0 && ctx.Err() == nil; ids = l.candidates(&ids[len(ids)-1], pageSize) {
		var count int64
		// An interrupt does not cancel the page that is being written, so that the reported count is right.
		err := l.transact(context.WithoutCancel(ctx), pg.BeginWriteSQL, func(ctx context.Context, tx pgx.Tx) error {
			tag, err := tx.Exec(ctx, l.sql(purgeSQL), l.settings.Name, ids, spare)
			count = tag.RowsAffected()
			return err
		})
		if err != nil {
			return err
		}
		deleted(int(count))
	}
	return ctx.Err()
}
