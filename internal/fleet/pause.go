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
  ON CONFLICT (queue) DO UPDATE SET ends_at = excluded.ends_at, reason = excluded.reason
  WHERE pauses.ends_at < excluded.ends_at OR $4 AND (isfinite(excluded.ends_at) OR excluded.reason <> '')
  RETURNING 1)
SELECT EXISTS (SELECT FROM paused)`
	resumeSQL = `WITH resumed AS (DELETE FROM msgctl.pauses WHERE queue = $1) SELECT $1 IN (` + PausedSQL + `)`
)

// Pause keeps workers from a transport for so long, or until Resume if that is 0. A claim that starts after it has returned takes nothing.
// Without mayShorten, it leaves an earlier pause as it is if that lasts longer. It reports whether it has set its own.
func Pause(ctx context.Context, set Homes, t *config.Transport, length time.Duration, reason string, mayShorten bool) (bool, error) {
	return changePause(ctx, set, t, pauseSQL, Key(t), length, reason, mayShorten)
}

// Resume ends a transport's pause, and reports whether there was one.
func Resume(ctx context.Context, set Homes, t *config.Transport) (wasPaused bool, err error) {
	return changePause(ctx, set, t, resumeSQL, Key(t))
}

func changePause(ctx context.Context, set Homes, t *config.Transport, sql string, args ...any) (changed bool, err error) {
	db, err := database(set, t)
	if err != nil {
		return false, err
	}
	err = transact(ctx, db, func(tx pgx.Tx) error { return tx.QueryRow(ctx, sql, args...).Scan(&changed) })
	return changed, err
}
