package postgres

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/envelope"
	"msgctl/internal/keyed"
	"msgctl/internal/transport"
)

var scanPage = transport.Limit{Count: 5000, Bytes: 8 << 20}

const highestIDSQL = `SELECT coalesce(max(id), 0) FROM ONLY {table}`

// writersSQL lists the transactions that may yet commit a row. None is
// missed, because a transaction takes its lock before it draws an id.
const writersSQL = `
SELECT ARRAY(SELECT DISTINCT virtualtransaction FROM pg_locks
  WHERE relation IN (SELECT unnest(ARRAY[to_regclass({table_name}), to_regclass(pg_get_serial_sequence({table_name}, 'id'))])::oid)
    AND mode = 'RowExclusiveLock' AND pid IS DISTINCT FROM pg_backend_pid()
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))`

// unindexedSQL holds for a row m of the queues $1 that the index lacks.
const unindexedSQL = `queue_name || '' = ANY($1) AND (m.id > (SELECT coalesce(max(id), 0) FROM {entries} WHERE index_id = {index})
  OR NOT EXISTS (SELECT FROM {entries} WHERE index_id = {index} AND id = m.id AND created_at = m.created_at OFFSET 0))`

// anyFailedSQL spares the scan for failures a pass over the new rows of the table's other queues, as long as there are no failures.
const anyFailedSQL = `EXISTS (SELECT FROM ONLY {table} WHERE queue_name = ANY($1))`

// scanSQL reads up to $3 rows that the index lacks, after the id $2. It stops once it has $4 bytes.
var scanSQL = fmt.Sprintf(`
SELECT id, CASE WHEN size <= %[1]d THEN body ELSE '' END, CASE WHEN octet_length(headers) <= %[1]d
  THEN headers ELSE '' END, size, created_at,
  date_part('epoch', available_at AT TIME ZONE {zone}), available_at > created_at, NOT {unclaimed}
FROM (SELECT *, {running_size} - size AS before FROM (
  SELECT id, body, headers, {size} AS size, created_at, available_at, delivered_at FROM ONLY {table} m
    WHERE {worth_scanning} AND id > $2 AND %[2]s ORDER BY id LIMIT $3) page) sized
WHERE before < $4`, envelope.MaxSize, unindexedSQL)

// scanned is a row that the index lacks.
type scanned struct {
	keyed.Arrival
	envelope.Encoded
	size      int
	createdAt pgtype.Timestamp
	claimed   bool
}

// decode returns nil for a row that cannot be read. A worker will set it aside.
func (row *scanned) decode(defaultType string) *envelope.Envelope {
	if row.size > envelope.MaxSize {
		return nil
	}
	e, _ := envelope.Decode(row.WithDefaultType(defaultType))
	return e
}

// scan returns the next rows that the index lacks, in the order of their ids, and reports whether there may be more.
// They come from one snapshot, so no row is seen before another that was committed earlier.
func (s *source) scan(
	ctx context.Context, tx pgx.Tx, progress *keyed.Progress, read func(*scanned),
) (rows []*scanned, more bool, err error) {
	var highest int64
	var writers []string
	var batch pgx.Batch
	batch.Queue(s.sql(highestIDSQL)).QueryRow(func(row pgx.Row) error { return row.Scan(&highest) })
	batch.Queue(s.sql(writersSQL)).QueryRow(func(row pgx.Row) error { return row.Scan(&writers) })
	if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
		return nil, false, err
	}
	progress.Observe(highest, writers)
	rows, more, err = s.readPage(ctx, tx, progress.Read, read)
	if more {
		progress.Advance(rows[len(rows)-1].ID)
	} else {
		progress.Advance(math.MaxInt64)
	}
	return rows, more, err
}

// readPage returns the rows after an id that the index lacks. read takes what it needs from each one's message, on several goroutines.
func (s *source) readPage(ctx context.Context, tx pgx.Tx, after int64, read func(*scanned)) (page []*scanned, more bool, err error) {
	var reading sync.WaitGroup
	defer reading.Wait()
	var row scanned
	bytes, begun := 0, 0
	readRest := func() {
		part := page[begun:]
		begun = len(page)
		reading.Go(func() {
			for _, row := range part {
				read(row)
				row.Encoded = envelope.Encoded{}
			}
		})
	}
	rows, _ := tx.Query(ctx, s.sql(scanSQL), s.names, after, scanPage.Count, scanPage.Bytes)
	_, err = pgx.ForEachRow(rows, []any{
		&row.ID, &row.Body, &row.Headers, &row.size, &row.createdAt, &row.At, &row.Delayed, &row.claimed,
	}, func() error {
		page, bytes = append(page, new(row)), bytes+row.size
		if len(page)-begun == 250 {
			readRest()
		}
		return nil
	})
	readRest()
	return page, len(page) == scanPage.Count || bytes >= scanPage.Bytes, err
}

// newestRows is how far back readNewKeys looks.
const newestRows = 200

// readNewKeys lets a fair transport's other keys start while one key's large backlog is still
// being read. It returns those of the table's newest rows whose key is not in the page.
func (k *KeyedQueue) readNewKeys(ctx context.Context, tx pgx.Tx, page []*scanned) (found []*scanned, err error) {
	var highest int64
	if err := tx.QueryRow(ctx, k.sql(highestIDSQL)).Scan(&highest); err != nil {
		return nil, err
	}
	known := map[string]bool{}
	for _, row := range page {
		known[row.Key] = true
	}
	found, _, err = k.lines.readPage(ctx, tx, max(highest-newestRows, page[len(page)-1].ID), k.readMessage)
	return slices.DeleteFunc(found, func(row *scanned) bool { return known[row.Key] }), err
}
