package postgres

import (
	"context"
	"strconv"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/config"
	"msgctl/internal/transport"
)

// failedSQL holds for a row h of msgctl.key_holds whose message is still in the failure queues $1.
const failedSQL = `h.index_id = {index} AND h.key <> '' AND EXISTS (SELECT FROM ONLY {table} f
  WHERE f.id = h.id AND f.created_at = h.created_at AND f.queue_name = ANY($1))`

const heldKeysSQL = `SELECT DISTINCT key FROM msgctl.key_holds h WHERE ` + failedSQL

const behindSQL = `
SELECT count(*) FROM msgctl.key_lines e JOIN ONLY {table} m USING (id, created_at)
WHERE e.index_id = {index} AND e.position IS NOT NULL AND e.key IN (TABLE held) AND m.queue_name = $2`

// Held counts what failures hold, as far as a worker has read the queue and the failures.
func (k *KeyedQueue) Held(ctx context.Context) (*transport.Held, error) {
	if k.holds == nil {
		return nil, nil
	}
	var h transport.Held
	statement := "WITH held AS (" + k.holds.sql(heldKeysSQL) + ") SELECT (SELECT count(*) FROM held), (" + k.lines.sql(behindSQL) + ")"
	err := k.db.Read(ctx, func(tx pgx.Tx) error {
		return k.db.ExplainSchema(tx.QueryRow(ctx, statement, k.holds.names, k.settings.Name).Scan(&h.Keys, &h.Messages))
	})
	if err != nil {
		return nil, err
	}
	return &h, nil
}

// firstFailuresSQL and firstInLineSQL give an id, or 0, for each of the keys $2.
const (
	firstFailuresSQL = `
SELECT coalesce((SELECT min(h.id) FROM msgctl.key_holds h WHERE h.key = k.key COLLATE "C" AND ` +
		failedSQL + `), 0) FROM unnest($2::text[]) k(key)`
	firstInLineSQL = `
SELECT coalesce((SELECT e.id FROM msgctl.key_lines e WHERE e.index_id = {index} AND e.key = k.key COLLATE "C" AND e.position IS NOT NULL
  AND EXISTS (SELECT FROM ONLY {table} m WHERE m.id = e.id AND m.created_at = e.created_at
    AND m.queue_name = ANY($1)) ORDER BY e.position LIMIT 1), 0)
FROM unnest($2::text[]) k(key)`
)

// Obstacles says what the messages of each key wait for, as far as a worker has read them.
// The caller tells the first in line from the others.
func (k *KeyedQueue) Obstacles(ctx context.Context, keys []string) ([]transport.Obstacle, error) {
	obstacles := make([]transport.Obstacle, len(keys))
	var batch pgx.Batch
	queueIDs := func(s *source, statement string, set func(o *transport.Obstacle, id string)) {
		batch.Queue(s.sql(statement), s.names, keys).Query(func(rows pgx.Rows) error {
			ids, err := pgx.CollectRows(rows, pgx.RowTo[int64])
			for i, id := range ids {
				if id != 0 && keys[i] != "" {
					set(&obstacles[i], strconv.FormatInt(id, 10))
				}
			}
			return err
		})
	}
	if k.holds != nil {
		queueIDs(k.holds, firstFailuresSQL, func(o *transport.Obstacle, id string) { o.Failure = id })
	}
	if k.transport.Ordered {
		queueIDs(&k.lines, firstInLineSQL, func(o *transport.Obstacle, id string) { o.First = id })
	}
	if k.transport.KeyLimit != (config.Limit{}) {
		queueKeyRoom(&batch, k.transport, keys, func(i int, r room) { obstacles[i].AtLimit = r.count <= 0 })
	}
	err := k.db.ReadIfSetUp(ctx, func(tx pgx.Tx) error { return tx.SendBatch(ctx, &batch).Close() })
	return obstacles, err
}
