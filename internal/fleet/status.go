package fleet

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/pg"
	"msgctl/internal/transport"
)

const tellSQL = `UPDATE msgctl.workers SET status = $2 WHERE id = $1`

// noteFailureSQL lists no queue, so that nobody takes the row for a consumer's.
const noteFailureSQL = `
INSERT INTO msgctl.workers (id, queues, host, pid, transports, timeout, concurrency, rate, status, directory, version)
VALUES ($1, '{}', $2, $3, $4::text[], $5, 0, 0, $6, $7, $8)
ON CONFLICT (id) DO UPDATE SET seen_at = now(), status = excluded.status, directory = excluded.directory`

const dropWorkerSQL = `DELETE FROM msgctl.workers WHERE id = $1`

func statusText(status transport.WorkerStatus) string {
	status.Failure = pg.Storable(fmt.Sprintf("%.4000s", status.Failure))
	text, _ := json.Marshal(status)
	return string(text)
}

// Tell implements transport.Membership.
func (m *Membership) Tell(ctx context.Context, status transport.WorkerStatus) {
	if text := statusText(status); text != m.status {
		_, _ = m.conn.Exec(ctx, tellSQL, m.member.ID, text)
	}
}

// NoteFailure lists a worker that cannot start, for the member's Timeout. An empty failure takes it off the list.
func NoteFailure(ctx context.Context, db *pg.DB, m transport.Member, failure string) error {
	return transact(ctx, db, func(tx pgx.Tx) (err error) {
		if failure == "" {
			_, err = tx.Exec(ctx, dropWorkerSQL, m.ID)
			return err
		}
		status := statusText(transport.WorkerStatus{Failure: failure})
		_, err = tx.Exec(ctx, noteFailureSQL, m.ID, m.Host, m.PID, m.Transports, m.Timeout, status, m.Directory, m.Version)
		return err
	})
}
