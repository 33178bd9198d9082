package handler

import (
	"context"
	"log/slog"
)

// Why a long-lived process has ended. The values are public, as labels of a metric.
const (
	byStopWorkers = "stop_workers" // Symfony's messenger:stop-workers
	byMemoryLimit = "memory_limit"
	byItself      = "exited" // between messages, or as the application chose
	byDeath       = "died"
	byTimeout     = "timeout"
	byUnfitness   = "unfit" // a lost connection, a closed entity manager, or a line that answers no record
)

// RestartReasons are those that Options.Restarted is told.
var RestartReasons = []string{byStopWorkers, byMemoryLimit, byItself, byDeath, byTimeout, byUnfitness}

// restarted logs and counts the end of a process. Once the worker is stopping, it does so only for a process that died.
func (l *launcher) restarted(reason string, details ...any) {
	if l.opts.Bridge.Stop.hasBegun() && reason != byDeath {
		return
	}
	level := slog.LevelInfo
	if reason == byDeath || reason == byUnfitness {
		level = slog.LevelWarn
	}
	l.opts.Log.Log(context.Background(), level, "restarting a worker process", append([]any{"reason", reason}, details...)...)
	if l.opts.Restarted != nil {
		l.opts.Restarted(reason)
	}
}
