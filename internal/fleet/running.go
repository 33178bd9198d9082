package fleet

import (
	"context"
	"encoding/json"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/config"
	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

const noteRunningSQL = `UPDATE msgctl.workers SET running = nullif($2, 'null') WHERE id = $1`

const runningSQL = `
SELECT r.transport, r.id, r.message_id, r.type, r.seconds + extract(epoch
  FROM now() - seen_at)::float8 AS seconds, coalesce(r.holds_up, false), host, pid
FROM msgctl.workers w, json_to_recordset(running::json) r(transport text,
  id text, message_id text, type text, seconds float8, holds_up bool)
WHERE $1 = ANY(queues) AND now() - seen_at <= timeout AND r.transport = $2 ORDER BY 5 DESC`

// noteRunning records what the handlers are running, after a heartbeat. The list is only for display, so an error is ignored.
func (m *Membership) noteRunning(ctx context.Context, running []transport.Running) {
	if len(running) == 0 && !m.notedRunning {
		return
	}
	var list []transport.Running
	for _, r := range running {
		r.MessageID, r.Type = pg.Indexable(r.MessageID), pg.Indexable(r.Type)
		list = append(list, r)
	}
	text, _ := json.Marshal(list)
	_, err := m.conn.Exec(ctx, noteRunningSQL, m.member.ID, string(text))
	m.notedRunning = len(running) > 0 || err != nil
}

// Running returns what the live workers' handlers are running of a transport, the longest first.
// It has nothing if the msgctl schema cannot be read.
func Running(ctx context.Context, db *pg.DB, t *config.Transport) (running []transport.RunningAt, err error) {
	err = db.ReadIfSetUp(ctx, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, runningSQL, Key(t), t.Name)
		running, err = pgx.CollectRows(rows, pgx.RowToStructByPos[transport.RunningAt])
		return err
	})
	return running, err
}

// CheckRunning reports why Running can find nothing.
func CheckRunning(ctx context.Context, db *pg.DB) error {
	return db.Read(ctx, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `SELECT running FROM msgctl.workers WHERE false`)
		return db.ExplainSchema(err)
	})
}

const consumersSQL = `
SELECT workers, breakers, queue IS NOT NULL, coalesce(reason, ''), nullif(ends_at, 'infinity')
FROM (SELECT count(*) AS workers, count(*) FILTER (WHERE status::jsonb -> 'breakers' ? $2) AS breakers
  FROM msgctl.workers WHERE $1 = ANY(queues) AND now() - seen_at <= timeout) w
  LEFT JOIN msgctl.pauses ON queue = $1 AND ends_at > now()`

// Consumers returns who consumes a transport, or nil if the msgctl schema cannot be read.
func Consumers(ctx context.Context, db *pg.DB, t *config.Transport) (found *transport.Consumers, err error) {
	err = db.ReadIfSetUp(ctx, func(tx pgx.Tx) error {
		var c transport.Consumers
		var until pgtype.Timestamptz
		err := tx.QueryRow(ctx, consumersSQL, Key(t), t.Name).Scan(&c.Workers, &c.Breakers, &c.Paused, &c.PauseReason, &until)
		if err == nil {
			found, c.PausedUntil = &c, until.Time.UTC().Truncate(time.Second)
		}
		return err
	})
	return found, err
}

const consumedQueuesSQL = `
SELECT substr(queue, length($1) + 1) FROM (
  SELECT queue FROM msgctl.pauses UNION SELECT unnest(queues) FROM msgctl.workers WHERE now() - seen_at <= timeout) q
WHERE starts_with(queue, $1)`

// ConsumedQueues lists the queues of a table that are paused or have workers.
func ConsumedQueues(ctx context.Context, db *pg.DB, table config.Table) (names []string, err error) {
	err = db.ReadIfSetUp(ctx, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, consumedQueuesSQL, table.Key()+"/")
		names, err = pgx.CollectRows(rows, pgx.RowTo[string])
		return err
	})
	return names, err
}
