package fleet

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"msgctl/internal/config"
)

// PausedSQL gives the keys of the queues that are paused now.
const PausedSQL = `SELECT queue FROM msgctl.pauses WHERE ends_at > now()`

const (
	pauseSQL = `
WITH paused AS (
  INSERT INTO msgctl.pauses (queue, ends_at, reason) VALUES ($1, coalesce(now() + nullif($2::interval, '0'), 'infinity'), $3)
  ON CONFLICT (queue) DO UPDATE SET ends_at = excluded.ends_at, reason = excluded.reason)
SELECT $1 IN (` + PausedSQL + `)`
	resumeSQL = `WITH resumed AS (DELETE FROM msgctl.pauses WHERE queue = $1) SELECT $1 IN (` + PausedSQL + `)`
)

// Pause keeps workers from a transport for so long, or until Resume if that is 0. It replaces any earlier pause, and
// reports whether there was one. A claim that starts after it has returned takes nothing.
func Pause(ctx context.Context, set Homes, t *config.Transport, length time.Duration, reason string) (wasPaused bool, err error) {
	return changePause(ctx, set, t, pauseSQL, Key(t), length, reason)
}

// Resume ends a transport's pause, and reports whether there was one.
func Resume(ctx context.Context, set Homes, t *config.Transport) (wasPaused bool, err error) {
	return changePause(ctx, set, t, resumeSQL, Key(t))
}

func changePause(ctx context.Context, set Homes, t *config.Transport, sql string, args ...any) (wasPaused bool, err error) {
	db, err := database(set, t)
	if err != nil {
		return false, err
	}
	err = transact(ctx, db, func(tx pgx.Tx) error { return tx.QueryRow(ctx, sql, args...).Scan(&wasPaused) })
	return wasPaused, err
}
