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
	if j.source.forwards++; o.fate != forwarded {
		j.source.forwards = 0
	}
	if w.opts.Settled != nil {
		w.opts.Settled(j.message, o.fate == handled || o.fate == forwarded)
	}
	log := func(level slog.Level, text string, more ...any) {
		if w.opts.Log.Enabled(context.Background(), level) {
			w.opts.Log.Log(context.Background(), level, text, append([]any{"transport", j.source.Name, "id", j.message.ID}, more...)...)
		}
	}
	count := func(n *int, outcome string) {
		if *n++; w.opts.Observe != nil {
			seen := Observation{Transport: j.source.Name, Outcome: outcome}
			if o.counts() {
				seen.Waited, seen.Took = j.message.Waited, j.took
			}
			w.opts.Observe(seen)
		}
	}
	switch {
	case o.fate == released:
	case lost && !j.doubtful:
		count(&w.summary.Lost, "claim_lost")
		log(slog.LevelWarn, "the claim was lost to another worker, so this outcome is dropped")
	case o.fate == postponed:
		count(&w.summary.Postponed, "postponed")
	case o.duplicate:
		count(&w.summary.Duplicates, "duplicate")
		log(slog.LevelDebug, "skipped a duplicate", "type", o.messageType)
	case o.fate == handled:
		count(&w.summary.Handled, "handled")
		log(slog.LevelDebug, "handled", "type", o.messageType, "attempt", o.attempt)
	case o.fate == forwarded:
		count(&w.summary.Forwarded, "forwarded")
		log(slog.LevelDebug, "forwarded", "type", o.messageType, "to", o.to.name)
	case o.fate == retried:
		count(&w.summary.Retried, "retried")
		log(slog.LevelWarn, "will retry", "type", o.messageType, "attempt", o.attempt, "delay", o.next.Delay, "error", brief(o.cause.Message))
	case o.fate == failed:
		count(&w.summary.Failed, "failed")
		log(slog.LevelError, "failed", "type", o.messageType, "attempt", o.attempt, "kept_in", o.to.name, "error", brief(o.cause.Message))
	case o.fate == setAside:
		count(&w.summary.SetAside, "set_aside")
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
