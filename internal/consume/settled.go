package consume

import (
	"context"
	"log/slog"
	"time"
)

// settled forgets a job, and counts and logs what became of it.
func (w *Worker) settled(j *job, lost bool) {
	delete(w.held, j.message)
	w.heldBytes -= len(j.message.Body) + len(j.message.Headers)
	w.pollAt = time.Time{} // we may have made a message available ourselves

	o := j.outcome
	if w.opts.Settled != nil {
		w.opts.Settled(j.message, o.fate == handled || o.fate == forwarded)
	}
	log := func(level slog.Level, text string, more ...any) {
		if w.opts.Log.Enabled(context.Background(), level) {
			w.opts.Log.Log(context.Background(), level, text, append([]any{"transport", j.source.Name, "id", j.message.ID}, more...)...)
		}
	}
	switch {
	case o.fate == released:
	case lost && !j.doubtful:
		w.summary.Lost++
		log(slog.LevelWarn, "the claim was lost to another worker, so this outcome is dropped")
	case o.fate == postponed:
		w.summary.Postponed++
	case o.duplicate:
		w.summary.Duplicates++
		log(slog.LevelDebug, "skipped a duplicate", "type", o.messageType)
	case o.fate == handled:
		w.summary.Handled++
		log(slog.LevelDebug, "handled", "type", o.messageType, "attempt", o.attempt)
	case o.fate == forwarded:
		w.summary.Forwarded++
		log(slog.LevelDebug, "forwarded", "type", o.messageType, "to", o.to.name)
	case o.fate == retried:
		w.summary.Retried++
		log(slog.LevelWarn, "will retry", "type", o.messageType, "attempt", o.attempt, "delay", o.next.Delay, "error", brief(o.cause.Message))
	case o.fate == failed:
		w.summary.Failed++
		log(slog.LevelError, "failed", "type", o.messageType, "attempt", o.attempt, "kept_in", o.to.name, "error", brief(o.cause.Message))
	case o.fate == setAside:
		w.summary.SetAside++
		log(slog.LevelError, "set aside", "kept_in", o.to.name, "error", brief(o.cause.Message))
	}
}

// brief shortens an error for the log. failed:show has the rest.
func brief(text string) string {
	const limit = 500
	if len(text) > limit {
		return text[:limit] + "..."
	}
	return text
}
