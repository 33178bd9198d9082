package consume

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"msgctl/internal/transport"
)

// blockedDelay is how long a message waits when the transport that it should
// move to is down, or is its last resort and refuses it.
const blockedDelay = 4 * time.Second

// write is what the jobs that share one transaction have in common.
type write struct {
	source *source
	delete bool
	to     *destination
	delay  time.Duration // of a release
}

func (j *job) write() write {
	if o := j.outcome; o.to == nil {
		return write{source: j.source, delete: o.fate == handled, delay: o.next.Delay}
	}
	return write{source: j.source, to: j.outcome.to}
}

func (w *Worker) toSettle(j *job) {
	w.finished = append(w.finished, j)
	if w.settleAt.IsZero() {
		w.settleAt = time.Now().Add(batchTime)
	}
}

// settle records the outcomes of finished jobs. It is the only code that
// deletes, moves or releases a consumed message, whatever its transport and
// handler. What an outage keeps it from recording stays finished, for next time.
func (w *Worker) settle(ctx context.Context) {
	var stuck []*job
	w.settleAt = time.Time{}
	for len(w.finished) > 0 { // a refusal gives a job a new outcome, and another turn
		var order []write
		groups := map[write][]*job{}
		for _, j := range w.finished {
			key := j.write()
			if groups[key] == nil {
				order = append(order, key)
			}
			groups[key] = append(groups[key], j)
		}
		w.finished = nil
		for _, key := range order {
			stuck = append(stuck, w.settleGroup(ctx, key, groups[key])...)
		}
	}
	w.finished, w.settleAt = stuck, time.Time{}
	for _, j := range stuck {
		w.settleAt = earliest(w.settleAt, j.source.outage.until)
	}
	if w.taking.Err() == nil && w.counted > 0 && w.pastMemoryLimit() {
		w.opts.Log.Info("stopping: msgctl is past --memory-limit")
		w.stopTaking()
	}
}

// settleGroup makes one write, and returns the jobs that must wait for their source to come back.
func (w *Worker) settleGroup(ctx context.Context, key write, jobs []*job) (stuck []*job) {
	if key.source.outage.waiting(time.Now()) {
		return jobs
	}
	if key.to != nil && key.to.down.Load() {
		w.putBack(jobs)
		return nil
	}
	lost, err := key.apply(ctx, jobs)
	_, byTarget := errors.AsType[*transport.TargetError](err)
	switch refused := errors.Is(err, transport.ErrRefused); {
	case !byTarget:
		w.noteOutcome(ctx, key.source, err)
		for _, j := range jobs {
			if err == nil {
				w.settled(j, slices.Contains(lost, j.message))
			}
			j.doubtful = true
		}
		if err != nil {
			return jobs
		}
	case refused && len(jobs) > 1: // halve the batch until the culprit stands alone
		half := len(jobs) / 2
		return slices.Concat(w.settleGroup(ctx, key, jobs[:half]), w.settleGroup(ctx, key, jobs[half:]))
	case refused && jobs[0].outcome.fate == forwarded:
		jobs[0].outcome = w.afterRefusal(jobs[0], err)
		w.countFailure(jobs[0].outcome)
		w.toSettle(jobs[0])
	case refused:
		w.opts.Log.Error("a transport refused a message, which stays where it is and will run again",
			"transport", key.source.Name, "id", jobs[0].message.ID, "refused_by", key.to.name, "error", err)
		w.putBack(jobs)
	default:
		w.markDown(ctx, key.to, err)
		w.putBack(jobs)
	}
	return nil
}

func (key write) apply(ctx context.Context, jobs []*job) (lost []*transport.Message, err error) {
	receiver := key.source.receiver
	if key.to != nil {
		moves := make([]transport.Move, len(jobs))
		for i, j := range jobs {
			moves[i] = transport.Move{From: j.message, Outgoing: j.outcome.next}
		}
		return receiver.Move(ctx, key.to.sender, moves)
	}
	messages := make([]*transport.Message, len(jobs))
	for i, j := range jobs {
		messages[i] = j.message
	}
	if key.delete {
		return receiver.Delete(ctx, messages)
	}
	return receiver.Release(ctx, messages, key.delay)
}

// putBack leaves messages as they were claimed. They go to the back of their
// queue so that others flow, unless no other could.
func (w *Worker) putBack(jobs []*job) {
	for _, j := range jobs {
		delay := blockedDelay
		if j.outcome.fate == forwarded {
			w.counted-- // nothing has run
			if j.source.blocked() {
				delay = 0
			}
		}
		j.outcome = outcome{fate: postponed, next: transport.Outgoing{Delay: delay}}
		w.toSettle(j)
	}
}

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
