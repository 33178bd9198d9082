// Package history records attempts in msgctl.history, and reads them back.
package history

import (
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/config"
	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

const (
	// historyRest is how long no entry is tried after a fault, so that a locked table costs a worker little.
	historyRest = 5 * time.Second
	prunePage   = 10_000
)

// addHistorySQL is for entries whose age is $1, so that all times are on the database's clock.
const addHistorySQL = `
INSERT INTO msgctl.history (finished_at, waited, took, attempt, transport,
  message_id, type, outcome, worker, target, error_class, error, trace_id, fields)
SELECT clock_timestamp() - age, nullif(waited, 0), took, attempt, transport, message_id,
  type, outcome, worker, target, error_class, error, trace_id, nullif(fields, '')::jsonb
FROM unnest($1::interval[], $2::float8[], $3::float8[], $4::int[], $5::text[], $6::text[], $7::text[],
  $8::text[], $9::text[], $10::text[], $11::text[], $12::text[], $13::text[], $14::text[])
  e(age, waited, took, attempt, transport, message_id, type, outcome, worker, target, error_class, error, trace_id, fields)`

// creditSQL turns a "duplicate" entry into "handled" if the message has no such entry. That is needed after a
// crash between a handler's commit and its settlement, when only the inbox shows that the message was handled.
const creditSQL = `
UPDATE msgctl.history SET outcome = 'handled' WHERE ctid = (SELECT ctid FROM msgctl.history
  WHERE message_id = $1 AND transport || '' = $2 AND outcome = 'duplicate' LIMIT 1)
  AND NOT EXISTS (SELECT FROM msgctl.history WHERE message_id = $1 AND transport || '' = $2 AND outcome = 'handled')`

const pruneHistorySQL = `
DELETE FROM msgctl.history WHERE ctid = ANY(ARRAY(SELECT old.ctid FROM unnest($1::text[], $2::interval[]) t(name, retention), LATERAL (
  SELECT ctid FROM msgctl.history WHERE transport = t.name COLLATE "C" AND finished_at < now() - t.retention
    ORDER BY finished_at LIMIT $3 FOR UPDATE SKIP LOCKED) old LIMIT $3))`

// History implements transport.History.
type History struct {
	db         *pg.DB
	log        *slog.Logger
	transports []string
	retentions []time.Duration
	restUntil  atomic.Int64
}

// New returns the history of a database. It prunes nothing until Keep is called.
func New(db *pg.DB, log *slog.Logger) *History { return &History{db: db, log: log} }

// Keep has Prune apply the retention of these transports too.
func (h *History) Keep(transports ...*config.Transport) {
	for _, t := range transports {
		if t.History != nil && !slices.Contains(h.transports, pg.Indexable(t.Name)) {
			h.transports, h.retentions = append(h.transports, pg.Indexable(t.Name)), append(h.retentions, t.History.Retention)
		}
	}
}

func keptFields(fields map[string]string) string {
	if len(fields) == 0 {
		return ""
	}
	stored := make(map[string]string, len(fields))
	for path, value := range fields {
		stored[pg.Storable(path)] = pg.Indexable(value)
	}
	text, _ := json.Marshal(stored)
	return string(text)
}

// Write must come last in its transaction. It returns an error only if that transaction is broken:
// any other fault costs the entries, and never the settlement.
func (h *History) Write(ctx context.Context, tx pgx.Tx, entries []*transport.HistoryEntry) error {
	if len(entries) == 0 || time.Now().UnixNano() < h.restUntil.Load() {
		return nil
	}
	if _, err := tx.Exec(ctx, `SAVEPOINT history; SET LOCAL lock_timeout = '1s'; SET LOCAL statement_timeout = '5s'`); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, addHistorySQL, historyColumns(entries)...)
	for _, e := range entries {
		if err == nil && e.Resumed && e.Outcome == transport.DuplicateOutcome {
			_, err = tx.Exec(ctx, creditSQL, pg.Indexable(e.MessageID), pg.Indexable(e.Transport))
		}
	}
	if err == nil {
		return nil
	} else if _, broken := tx.Exec(ctx, `ROLLBACK TO SAVEPOINT history`); broken != nil {
		return err
	}
	h.restUntil.Store(time.Now().Add(historyRest).UnixNano())
	h.log.Warn("cannot write the history, so messages go on without entries for a few seconds", "error", h.db.Explain(h.db.ExplainSchema(err)))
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
			pg.Indexable(e.Transport), pg.Indexable(e.MessageID), pg.Indexable(e.Type), e.Outcome, pg.Indexable(e.Worker),
			pg.Indexable(e.Target), pg.Indexable(e.ErrorClass), pg.Storable(e.Error), e.TraceID, keptFields(e.Fields),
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

// Add implements transport.History.
func (h *History) Add(ctx context.Context, entries []*transport.HistoryEntry) error {
	return h.db.Write(ctx, func(ctx context.Context, tx pgx.Tx) error { return h.Write(ctx, tx, entries) })
}

// Prune implements transport.History.
func (h *History) Prune(ctx context.Context) (more bool, err error) {
	err = h.db.Write(ctx, func(ctx context.Context, tx pgx.Tx) error {
		tag, err := tx.Exec(ctx, pruneHistorySQL, h.transports, h.retentions, prunePage)
		more = tag.RowsAffected() == prunePage
		return h.db.ExplainSchema(err)
	})
	return more && err == nil, err
}
