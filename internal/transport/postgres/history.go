package postgres

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/config"
	"msgctl/internal/transport"
)

const (
	// historyRest is how long no entry is tried after a fault, so that a locked table costs a worker little.
	historyRest = 5 * time.Second
	prunePage   = 10_000
	// maxKept is the longest text that an index gets. A longer one ends in its hash.
	maxKept = 200
)

// addHistorySQL is for entries whose age is $1, so that all times are on the database's clock.
const addHistorySQL = `
INSERT INTO msgctl.history (finished_at, waited, took, attempt, transport, message_id, type, outcome, worker, target, error_class, error, trace_id, fields)
SELECT clock_timestamp() - age, nullif(waited, 0), took, attempt, transport, message_id, type, outcome, worker, target, error_class, error, trace_id, nullif(fields, '')::jsonb
FROM unnest($1::interval[], $2::float8[], $3::float8[], $4::int[], $5::text[], $6::text[], $7::text[], $8::text[], $9::text[], $10::text[], $11::text[], $12::text[], $13::text[], $14::text[])
  e(age, waited, took, attempt, transport, message_id, type, outcome, worker, target, error_class, error, trace_id, fields)`

// creditSQL turns a "duplicate" entry into "handled" if the message has no such entry. That is needed after a
// crash between a handler's commit and its settlement, when only the inbox shows that the message was handled.
const creditSQL = `
UPDATE msgctl.history SET outcome = 'handled' WHERE ctid = (SELECT ctid FROM msgctl.history WHERE message_id = $1 AND transport || '' = $2 AND outcome = 'duplicate' LIMIT 1)
  AND NOT EXISTS (SELECT FROM msgctl.history WHERE message_id = $1 AND transport || '' = $2 AND outcome = 'handled')`

const pruneHistorySQL = `
DELETE FROM msgctl.history WHERE ctid = ANY(ARRAY(SELECT old.ctid FROM unnest($1::text[], $2::interval[]) t(name, retention), LATERAL (
  SELECT ctid FROM msgctl.history WHERE transport = t.name COLLATE "C" AND finished_at < now() - t.retention ORDER BY finished_at LIMIT $3 FOR UPDATE SKIP LOCKED) old LIMIT $3))`

// History implements transport.History.
type History struct {
	db         *DB
	log        *slog.Logger
	transports []string
	retentions []time.Duration
	restUntil  atomic.Int64
}

// History has the database's queues write entries from now on. t is a transport that may not be among the configured ones.
func (db *DB) History(cfg *config.Config, t *config.Transport, log *slog.Logger) *History {
	if db.history == nil {
		db.history = &History{db: db, log: log}
	}
	h := db.history
	for _, t := range append(slices.Clip(cfg.Transports), t) {
		if t.History != nil && !slices.Contains(h.transports, kept(t.Name)) {
			h.transports, h.retentions = append(h.transports, kept(t.Name)), append(h.retentions, t.History.Retention)
		}
	}
	return h
}

func storable(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
}

// kept returns a text as the history stores it and looks for it.
func kept(text string) string {
	if len(text) > maxKept {
		text = fmt.Sprintf("%s...%x", text[:maxKept/2], sha256.Sum256([]byte(text)))
	}
	return storable(text)
}

func keptFields(fields map[string]string) string {
	if len(fields) == 0 {
		return ""
	}
	stored := make(map[string]string, len(fields))
	for path, value := range fields {
		stored[storable(path)] = kept(value)
	}
	text, _ := json.Marshal(stored)
	return string(text)
}

// write must come last in its transaction. It returns an error only if that transaction is broken:
// any other fault costs the entries, and never the settlement.
func (h *History) write(ctx context.Context, tx pgx.Tx, entries []*transport.HistoryEntry) error {
	if len(entries) == 0 || time.Now().UnixNano() < h.restUntil.Load() {
		return nil
	}
	if _, err := tx.Exec(ctx, `SAVEPOINT history; SET LOCAL lock_timeout = '1s'; SET LOCAL statement_timeout = '5s'`); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, addHistorySQL, historyColumns(entries)...)
	for _, e := range entries {
		if err == nil && e.Resumed && e.Outcome == transport.DuplicateOutcome {
			_, err = tx.Exec(ctx, creditSQL, kept(e.MessageID), kept(e.Transport))
		}
	}
	if err == nil {
		return nil
	} else if _, broken := tx.Exec(ctx, `ROLLBACK TO SAVEPOINT history`); broken != nil {
		return err
	}
	h.restUntil.Store(time.Now().Add(historyRest).UnixNano())
	h.log.Warn("cannot write the history, so messages go on without entries for a few seconds", "error", h.db.Explain(NoFleet(h.db.Database(), err)))
	return nil
}

func historyColumns(entries []*transport.HistoryEntry) []any {
	n, now := len(entries), time.Now()
	ages, waits, times, attempts := make([]time.Duration, n), make([]float64, n), make([]float64, n), make([]int32, n)
	var texts [10][]string
	for column := range texts {
		texts[column] = make([]string, n)
	}
	for i, e := range entries {
		ages[i], waits[i], times[i], attempts[i] = now.Sub(e.FinishedAt), e.Waited.Seconds(), e.Took.Seconds(), int32(min(e.Attempt, 1<<30))
		for column, text := range [...]string{
			kept(e.Transport), kept(e.MessageID), kept(e.Type), e.Outcome, kept(e.Worker), kept(e.Target), kept(e.ErrorClass), storable(e.Error), e.TraceID, keptFields(e.Fields),
		} {
			texts[column][i] = text
		}
	}
	columns := []any{ages, waits, times, attempts}
	for _, column := range texts {
		columns = append(columns, column)
	}
	return columns
}

// writeHistory adds the entries of the messages that a transaction has settled.
func (q *Queue) writeHistory(ctx context.Context, tx pgx.Tx, settled held) error {
	if q.db.history == nil {
		return nil
	}
	entries := make([]*transport.HistoryEntry, 0, len(settled))
	for r := range settled {
		if r.message.History != nil {
			entries = append(entries, r.message.History)
		}
	}
	return q.db.history.write(ctx, tx, entries)
}

// Add implements transport.History.
func (h *History) Add(ctx context.Context, entries []*transport.HistoryEntry) error {
	return h.db.Write(ctx, func(ctx context.Context, tx pgx.Tx) error { return h.write(ctx, tx, entries) })
}

// Prune implements transport.History.
func (h *History) Prune(ctx context.Context) (more bool, err error) {
	err = h.db.Write(ctx, func(ctx context.Context, tx pgx.Tx) error {
		tag, err := tx.Exec(ctx, pruneHistorySQL, h.transports, h.retentions, prunePage)
		more = tag.RowsAffected() == prunePage
		return NoFleet(h.db.Database(), err)
	})
	return more && err == nil, err
}
