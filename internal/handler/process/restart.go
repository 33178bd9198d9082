package process

import (
	"context"
	"log/slog"
)

// Why a long-lived process has ended. The values are public, as labels of a metric.
const (
	ByStopWorkers = "stop_workers" // Symfony's messenger:stop-workers
	ByMemoryLimit = "memory_limit"
	ByItself      = "exited" // between messages, or as the application chose
	ByDeath       = "died"
	ByTimeout     = "timeout"
	ByUnfitness   = "unfit" // a lost connection, a closed entity manager, or a line that answers no record
)

// RestartReasons are those that handler.Options.Restarted is told.
var RestartReasons = []string{ByStopWorkers, ByMemoryLimit, ByItself, ByDeath, ByTimeout, ByUnfitness}

// NoteRestart logs and counts the end of a process. Once the worker is stopping, it does so only for a process that died.
func (l *Launcher) NoteRestart(reason string, details ...any) {
	if l.Taking.Err() != nil && reason != ByDeath {
		return
	}
	level := slog.LevelInfo
	if reason == ByDeath || reason == ByUnfitness {
		level = slog.LevelWarn
	}
	l.Log.Log(context.Background(), level, "restarting a worker process", append([]any{"reason", reason}, details...)...)
	if l.Restarted != nil {
		l.Restarted(reason)
	}
}

// NoteExit is NoteRestart for a process that has exited between messages without being asked to.
func (p *Process) NoteExit() {
	if p.Status() == 0 {
		p.launcher.NoteRestart(ByItself)
	} else {
		p.launcher.NoteRestart(ByDeath, "ending", p.State())
	}
}
