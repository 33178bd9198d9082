package postgres

import (
	"context"
	"encoding/json"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/config"
	"msgctl/internal/transport"
)

const noteRunningSQL = `UPDATE msgctl.workers SET running = nullif($2, 'null') WHERE id = $1`

// RunningSQL gives the list of running messages in a worker's row w. The list is empty in a schema that lacks the column.
const RunningSQL = `coalesce(to_jsonb(w)->>'running', '[]')::json`

const runningSQL = `
SELECT r.transport, r.id, r.message_id, r.type, r.seconds + extract(epoch FROM now() - seen_at)::float8 AS seconds, coalesce(r.holds_up, false), host, pid
FROM msgctl.workers w, json_to_recordset(` + RunningSQL + `) r(transport text, id text, message_id text, type text, seconds float8, holds_up bool)
WHERE $1 = ANY(queues) AND now() - seen_at <= timeout AND r.transport = $2 ORDER BY 5 DESC`

// noteRunning records what the handlers are running, after a heartbeat. The list is only for display, so an error is ignored.
func (p *membership) noteRunning(ctx context.Context, running []transport.Running) {
	if len(running) == 0 && !p.notedRunning {
		return
	}
	var list []transport.Running
	for _, r := range running {
		r.MessageID, r.Type = kept(r.MessageID), kept(r.Type)
		list = append(list, r)
	}
	text, _ := json.Marshal(list)
	_, err := p.conn.Exec(ctx, noteRunningSQL, p.member.ID, string(text))
	p.notedRunning = len(running) > 0 || err != nil
}

// Running returns what the live workers' handlers are running of a transport, the longest first. It has nothing if the msgctl schema cannot be read.
func (db *DB) Running(ctx context.Context, t *config.Transport) (running []transport.RunningAt, err error) {
	err = db.readFleet(ctx, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, runningSQL, FleetKey(t), t.Name)
		running, err = pgx.CollectRows(rows, pgx.RowToStructByPos[transport.RunningAt])
		return err
	})
	return running, err
}

const canNoteRunningSQL = `SELECT running FROM msgctl.workers WHERE false`

// CheckRunning reports why Running can find nothing.
func (db *DB) CheckRunning(ctx context.Context) error {
	return db.Read(ctx, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, canNoteRunningSQL); SQLState(err) != undefinedColumn {
			return NoFleet(db.Database(), err)
		}
		return Problem("the msgctl schema in %s is out of date: run msgctl setup-transports", db.Database())
	})
}
