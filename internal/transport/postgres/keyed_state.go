package postgres

import (
	"context"
	"encoding/json"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/keyed"
)

const (
	loadIndexSQL = `
SELECT {epoch}, files <> {files}, last_position, progress, files IS NULL OR used_at < now() - interval '1 hour'
FROM (SELECT) one LEFT JOIN msgctl.key_indexes ON id = {index}`
	saveIndexSQL = `
INSERT INTO msgctl.key_indexes (id, queue, last_position, progress, files) VALUES ({index}, $1, $2, $3, {files})
ON CONFLICT (id) DO UPDATE SET last_position = excluded.last_position, progress = excluded.progress,
  files = excluded.files, used_at = now()`
	emptyIndexSQL = lockLinesSQL + `;
DELETE FROM msgctl.key_lines WHERE index_id = {index};
DELETE FROM msgctl.key_turns WHERE index_id = {index};
DELETE FROM msgctl.key_holds WHERE index_id = {index}`
)

// indexState is a row of msgctl.key_indexes.
type indexState struct {
	Lines keyed.Progress `json:"lines"`
	Holds keyed.Progress `json:"holds"`
	// Built is set once the queue has been read to its end. Until then, a message that has to go first may be the last row of the
	// table. From then on, a failure leaves a hold, which lasts until the queue has been read to its end again.
	Built bool `json:"built"`

	lastPosition int64
	stored       string // the progress, unless the row has to be written anyway
	epoch        string // of the queue's table
	// outdated is set if a table has been rewritten, truncated or restored since it was read. Its ids may now be other messages'.
	outdated bool
}

// queueLoad returns the state as it will be once the batch has run.
func (k *KeyedQueue) queueLoad(batch *pgx.Batch) *indexState {
	s := &indexState{}
	batch.Queue(k.lines.sql(loadIndexSQL)).QueryRow(func(row pgx.Row) error {
		var outdated pgtype.Bool
		var lastPosition pgtype.Int8
		var progress pgtype.Text
		var unused bool
		err := row.Scan(&s.epoch, &outdated, &lastPosition, &progress, &unused)
		s.outdated, s.lastPosition, s.stored = outdated.Bool, lastPosition.Int64, progress.String
		if !lastPosition.Valid {
			s.lastPosition = time.Now().UnixMicro() // which is past any position that a lost row had given out
		}
		if s.outdated || json.Unmarshal([]byte(s.stored), s) != nil || unused {
			s.stored, s.Built = "", false // messages may have failed and come back while no worker kept the index
		}
		return err
	})
	return s
}

// loadState empties an index that is outdated. queueState must follow in the same transaction.
func (k *KeyedQueue) loadState(ctx context.Context, tx pgx.Tx) (*indexState, error) {
	var batch pgx.Batch
	s := k.queueLoad(&batch)
	err := tx.SendBatch(ctx, &batch).Close()
	if err == nil && s.outdated {
		_, err = tx.Exec(ctx, k.lines.sql(emptyIndexSQL))
	}
	return s, err
}

func (k *KeyedQueue) queueState(batch *pgx.Batch, s *indexState) {
	if progress, _ := json.Marshal(s); string(progress) != s.stored || batch.Len() > 0 {
		batch.Queue(k.lines.sql(saveIndexSQL), k.key, s.lastPosition, string(progress))
	}
}
