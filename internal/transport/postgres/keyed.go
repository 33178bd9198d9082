package postgres

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/config"
	"msgctl/internal/fleet"
	"msgctl/internal/pg"
)

// beginKeyedSQL keeps the planner to lookups by index, whatever it believes of the tables' sizes.
const beginKeyedSQL = pg.BeginWriteSQL + `SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off;`

// Both locks belong to the queue and not to an index, so that workers with different settings
// for the key take turns too. The locks end with their transaction. The first is for reading
// new rows into the index. The second is for changing the index, and for claims.
const (
	lockReadingSQL = `SELECT pg_advisory_xact_lock(hashtextextended('msgctl reading ' || {queue_key}, 0))`
	lockLinesSQL   = `SELECT pg_advisory_xact_lock(hashtextextended('msgctl lines ' || {queue_key}, 0))`
)

// KeyedQueue is a Queue whose messages are claimed by way of an index of their keys. Nothing that settles
// a message writes to the index. Each claim checks what it reads there against the table.
type KeyedQueue struct {
	*Queue
	config    *config.Config
	transport *config.Transport
	log       *slog.Logger
	lines     source
	holds     *source // nil unless failures hold keys
	upkeep
	rounds
	recent
}

// upkeep is how far this worker has come with checking the index.
type upkeep struct {
	knowsFailures atomic.Bool // it has once read all the failures
	swept         atomic.Bool // it has once checked the whole index
	idle          atomic.Bool // the queue was empty at the last update, so only a claim updates the index
	updating      sync.Mutex
	pace          sweepPace
	holdChecked   holdPlace // the last that a sweep has checked
}

// recent is what this worker has lately seen of the keys.
type recent struct {
	mu     sync.Mutex
	warned map[string]bool      // of the types that lack their field
	locked map[string]time.Time // keys to pass over until then, as another transaction has locked their first row
}

// source is some queues of one table, and the table of the index that has a row for each of their messages.
type source struct {
	queue   *Queue
	names   []string
	macros  *strings.Replacer
	sweepID int64 // where the next sweep starts
	swept   bool
}

func (s *source) sql(statement string) string { return s.queue.sql(s.macros.Replace(statement)) }

// Keyed returns the transport for a queue that is config.Transport.Indexed.
func (db *Store) Keyed(cfg *config.Config, t *config.Transport, log *slog.Logger) (*KeyedQueue, error) {
	k := &KeyedQueue{Queue: db.Queue(t.Queue), config: cfg, transport: t, log: log}
	k.recent = recent{warned: map[string]bool{}, locked: map[string]time.Time{}}
	k.hints = map[string]hint{}
	k.keyed = k
	failure, err := cfg.FailureTransportOf(t)
	if err != nil {
		return nil, err
	}
	id, files := indexID(t, failure.Queue), pg.FileSQL(pg.Literal(t.Queue.Table.SQL()))
	if t.Holds {
		files += " || ' ' || " + pg.FileSQL(pg.Literal(failure.Queue.Table.SQL()))
	}
	newSource := func(q *Queue, entries, worthScanning string, names ...string) source {
		return source{
			queue: q, names: names, macros: strings.NewReplacer("{index}", id, "{entries}", entries, "{files}", files,
				"{worth_scanning}", worthScanning, "{queue_key}", "'"+fmt.Sprintf("%x", k.key)+"'"),
		}
	}
	k.lines = newSource(k.Queue, "msgctl.key_lines", "true", t.Queue.Name)
	if t.Holds {
		k.holds = new(newSource(db.Queue(failure.Queue), "msgctl.key_holds", anyFailedSQL,
			failure.Queue.Name, cfg.Undecodable(failure).Queue.Name))
	}
	return k, nil
}

// indexID differs for other settings, so that old and new workers can run side by side. It is stored, so for the same
// settings it must never change. It hashes printed values, and a change of their types would therefore change it too.
func indexID(t *config.Transport, failures config.Queue) string {
	text := fmt.Append(nil, fleet.QueueKey(t.Queue), t.Name, t.Key, t.Ordered,
		t.Holds, t.Fair, t.RelayTo, t.DefaultType, fleet.QueueKey(failures))
	if limit := t.KeyLimit; limit.Rate > 0 { // which decides how long a key sleeps
		text = fmt.Append(text, " ", limit.Rate, int64(limit.Window))
	}
	sum := sha256.Sum256(text)
	return strconv.FormatUint(binary.BigEndian.Uint64(sum[:])>>1, 10)
}

// tryKeysSQL touches no row, but meets every check of privileges.
const tryKeysSQL = `
INSERT INTO {entries} SELECT * FROM {entries} WHERE false; DELETE FROM {entries} WHERE false; SELECT FROM {entries} WHERE false FOR UPDATE;`

const sequenceCacheSQL = `SELECT coalesce(max(seqcache), 1) FROM pg_sequence
  WHERE seqrelid = to_regclass(pg_get_serial_sequence({table_name}, 'id'))`

// CheckReceive implements transport.Receiver.
func (k *KeyedQueue) CheckReceive(ctx context.Context) error {
	if err := k.Queue.CheckReceive(ctx); err != nil {
		return err
	}
	var cache int64
	err := tryTables(ctx, k.db.DB, k.transport, "key_indexes", "key_lines", "key_turns", "key_holds")
	if err == nil {
		err = k.db.Read(ctx, func(tx pgx.Tx) error { return tx.QueryRow(ctx, k.sql(sequenceCacheSQL)).Scan(&cache) })
	}
	if cache > 1 {
		return pg.Problem("the ids of table %q are not given out in order, which the key of transport %q needs: "+
			"run ALTER SEQUENCE with CACHE 1 on its sequence", string(k.settings.Table), k.transport.Name)
	}
	return err
}

// tryTables refuses a transport whose settings need tables of the msgctl schema that cannot be used.
func tryTables(ctx context.Context, db *pg.DB, t *config.Transport, tables ...string) error {
	var statements string
	for _, table := range tables {
		statements += strings.ReplaceAll(tryKeysSQL, "{entries}", "msgctl."+table)
	}
	err := db.Write(ctx, func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, statements)
		return db.ExplainSchema(err)
	})
	if err != nil {
		return fmt.Errorf("the key or limits of transport %q cannot be honoured: %w", t.Name, err)
	}
	return nil
}

// transactKeys runs a transaction on the index. If the index's tables are missing, its error tells the operator what to do.
func (k *KeyedQueue) transactKeys(ctx context.Context, begin string, fn func(context.Context, pgx.Tx) error) error {
	return k.transact(ctx, k.lines.sql(begin), func(ctx context.Context, tx pgx.Tx) error { return k.db.ExplainSchema(fn(ctx, tx)) })
}

// holdSQL holds keys from the moment of the failure, in every index of the queue $3. The hold has a negative id, which
// no failed message has. It is therefore marked as gone from the start, and ends once the failures have next been read.
const holdSQL = `
INSERT INTO msgctl.key_holds (index_id, id, created_at, gone, key)
SELECT i.id, -m.id, now(), true, coalesce((SELECT key FROM msgctl.key_lines WHERE index_id = i.id AND id = m.id), m.key COLLATE "C")
FROM unnest($1::bigint[], $2::text[]) m(id, key), (SELECT {index} UNION SELECT id
  FROM msgctl.key_indexes WHERE queue = $3) i(id) ON CONFLICT DO NOTHING`

// holdIfFailed is part of the transaction that moves messages to another queue of this database.
func (k *KeyedQueue) holdIfFailed(ctx context.Context, tx pgx.Tx, moved held, to *Queue) error {
	if k.holds == nil || to.table != k.holds.queue.table || !slices.Contains(k.holds.names, to.settings.Name) {
		return nil
	}
	var ids []int64
	var keys []string
	for r := range moved {
		ids, keys = append(ids, r.id), append(keys, r.key)
	}
	_, err := tx.Exec(ctx, k.lines.sql(holdSQL), ids, keys, k.key)
	return err
}
