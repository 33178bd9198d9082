package postgres

import (
	"context"
	"math"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/config"
	"msgctl/internal/keyed"
	"msgctl/internal/transport"
)

// linesSQL reads the front of each key's line. $1 has the keys, $2 their front positions, and $3 how many entries to read. It
// reads one entry more, to show whether the line goes on. For the first $7 entries it also gives the state of the message's row.
const linesSQL = `
SELECT k.n, e.ctid, e.id, e.position, m.free, m.wait, m.blocked, coalesce(m.again, false)
FROM unnest($1::text[], $2::bigint[], $3::int[], $7::int[]) WITH ORDINALITY k(key, front, depth, checked, n),
  LATERAL (SELECT ctid, id, position, created_at, row_number() OVER (ORDER BY position ROWS CURRENT ROW) AS n FROM msgctl.key_lines
    WHERE index_id = {index} AND key = k.key COLLATE "C" AND position >= k.front ORDER BY position LIMIT k.depth + 1) e
  LEFT JOIN LATERAL (SELECT {unclaimed} AS free, date_part('epoch', available_at) - (SELECT date_part('epoch', {clock})) AS wait,
      body LIKE ANY($5) OR headers LIKE ANY($6) AS blocked, available_at > created_at AS again
    FROM ONLY {table} WHERE e.n <= k.checked AND id = e.id AND created_at = e.created_at AND queue_name || '' = $4 OFFSET 0) m ON true`

// heldSQL must run after linesSQL, so that it sees the hold of every failed message that linesSQL found to be gone.
const heldSQL = `
SELECT n FROM unnest($1::text[]) WITH ORDINALITY k(key, n)
WHERE EXISTS (SELECT FROM msgctl.key_holds WHERE index_id = {index} AND key = k.key COLLATE "C" AND key <> '' ORDER BY key, id OFFSET 0)`

// frontSize is how many messages at the front of an ordered line are compared with the table at once.
const frontSize = 16

// readLines fills in the entries, the holds and the room of some lines.
func (k *KeyedQueue) readLines(ctx context.Context, tx pgx.Tx, page lines, limit transport.Limit) error {
	if len(page) == 0 {
		return nil
	}
	keys, fronts, depths := make([]string, len(page)), make([]int64, len(page)), make([]int, len(page))
	checked := make([]int, len(page))
	for i, l := range page {
		keys[i], fronts[i], depths[i], l.Room = l.key, l.front, l.stale+l.wanted, math.MaxInt
		checked[i] = depths[i]
		if l.Ordered { // a relay takes the rest only as far as it can lock them
			checked[i] = l.stale + min(l.wanted, frontSize)
		}
	}
	var batch pgx.Batch
	var n int
	skipBodies, skipHeaders := targetPatterns(limit.SkipTargets)
	query := batch.Queue(k.lines.sql(linesSQL), keys, fronts, depths, k.settings.Name, skipBodies, skipHeaders, checked)
	query.Query(func(rows pgx.Rows) error {
		var e keyed.Entry
		var place pgtype.TID
		var free, blocked pgtype.Bool
		var wait pgtype.Float8
		_, err := pgx.ForEachRow(rows, []any{&n, &place, &e.ID, &e.Position, &free, &wait, &blocked, &e.Again}, func() error {
			l := page[n-1]
			l.More = len(l.Entries) == depths[n-1]
			if l.More {
				l.Further = e.Position
				return nil
			}
			longest := config.MaxDelay.Seconds()
			e.State, e.Wait = keyed.Ready, time.Duration(min(max(wait.Float64, -longest), longest)*float64(time.Second))
			switch {
			case len(l.Entries) >= checked[n-1]:
			case !free.Valid:
				e.State = keyed.Gone
			case !free.Bool:
				e.State = keyed.Claimed
			case e.Wait > 0:
				e.State = keyed.Waiting
			case blocked.Bool:
				e.State = keyed.Blocked
			}
			l.Entries, l.places = append(l.Entries, e), append(l.places, place)
			return nil
		})
		return err
	})
	if k.holds != nil {
		batch.Queue(k.lines.sql(heldSQL), keys).Query(func(rows pgx.Rows) error {
			_, err := pgx.ForEachRow(rows, []any{&n}, func() error {
				page[n-1].Held = true
				return nil
			})
			return err
		})
	}
	if k.transport.KeyLimit != (config.Limit{}) {
		queueKeyRoom(&batch, k.transport, keys, func(i int, r room) { page[i].Room, page[i].RoomIn = r.count, r.sleep() })
	}
	return tx.SendBatch(ctx, &batch).Close()
}
