package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

// runningSQL leaves the list whole, because a database that is not in UTF-8 cannot decode every escape in it.
const runningSQL = `
SELECT running::json, now() - seen_at, host, pid FROM msgctl.workers
WHERE $1 = ANY(queues) AND now() - seen_at <= timeout AND running IS NOT NULL`

// workerAtWork is a row of runningSQL.
type workerAtWork struct {
	Running []transport.Running // at its last heartbeat
	Silence time.Duration
	Host    string
	PID     int
}

// runningText returns the list for a heartbeat, or nil if it is empty. It is in ASCII, so that no message can make the heartbeat fail.
func runningText(running []transport.Running) *string {
	if len(running) == 0 {
		return nil
	}
	var list []transport.Running
	for _, r := range running {
		r.MessageID, r.Type = pg.Indexable(r.MessageID), pg.Indexable(r.Type)
		list = append(list, r)
	}
	text, _ := json.Marshal(list)
	return new(envelope.JSONInASCII(string(text)))
}

// Running returns what the live workers' handlers are running of a transport, the longest first.
// It has nothing if the msgctl schema cannot be read.
func Running(ctx context.Context, db *pg.DB, t *config.Transport) (running []transport.RunningAt, err error) {
	var workers []workerAtWork
	err = db.ReadIfSetUp(ctx, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, runningSQL, Key(t))
		workers, err = pgx.CollectRows(rows, pgx.RowToStructByPos[workerAtWork])
		return err
	})
	for _, w := range workers {
		for _, r := range w.Running {
			if r.Transport == t.Name {
				r.Seconds += w.Silence.Seconds()
				running = append(running, transport.RunningAt{Running: r, Host: w.Host, PID: w.PID})
			}
		}
	}
	slices.SortFunc(running, func(a, b transport.RunningAt) int { return cmp.Compare(b.Seconds, a.Seconds) })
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
