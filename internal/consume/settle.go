package consume

import (
	"context"
	"errors"
	"slices"
	"time"

	"msgctl/internal/transport"
)

const (
	// blockedDelay is how long a message waits when the transport that it should
	// move to is down, or is its last resort and refuses it.
	blockedDelay = 4 * time.Second
	// pinnedDelay is how long one waits whose own row cannot be deleted, which takes a person to mend.
	pinnedDelay = time.Minute
	// stallTime is how long the loop waits for a write to another transport.
	stallTime = 500 * time.Millisecond
)

// write is what the jobs that share one transaction have in common.
type write struct {
	source *source
	delete bool
	to     *destination
	delay  time.Duration // of a release
	half   int
}

type writeResult struct {
	write
	jobs []*job
	lost []*transport.Message
	err  error
}

func (j *job) write() write {
	switch o := j.outcome; {
	case len(o.followUps) > 0:
		return write{source: j.source, half: j.half, to: j.source.followUps}
	case j.message.Sent:
		return write{source: j.source, half: j.half, delete: true}
	case o.to == nil:
		return write{source: j.source, half: j.half, delete: o.fate == handled, delay: o.next.Delay}
	default:
		return write{source: j.source, half: j.half, to: o.to}
	}
}

func (w *Worker) toSettle(j *job) {
	w.finished = append(w.finished, j)
	w.settleAt = earliest(w.settleAt, time.Now().Add(batchTime))
}

// settle records the outcomes of finished jobs. It is the only code that
// deletes, moves or releases a consumed message, whatever its transport and
// handler. What it cannot record now is stuck, and is tried again.
func (w *Worker) settle(ctx context.Context) {
	w.finished, w.stuck = append(w.stuck, w.finished...), nil
	for len(w.finished) > 0 { // a refusal gives a job another turn
		var order []write
		groups := map[write][]*job{}
		for _, j := range w.finished {
			if j.outcome.settled {
				w.settled(j, false)
				continue
			} else if time.Now().Before(j.retryAt) {
				w.stuck = append(w.stuck, j)
				continue
			}
			key := j.write()
			if groups[key] == nil {
				order = append(order, key)
			}
			groups[key] = append(groups[key], j)
		}
		w.finished = nil
		for _, key := range order {
			w.settleGroup(ctx, key, groups[key])
		}
	}
	w.settleAt = time.Time{}
	for _, j := range w.stuck {
		w.settleAt = earliest(w.settleAt, later(j.source.outage.until, time.Now().Add(batchTime)))
	}
	if w.taking.Err() == nil && w.counted > 0 && w.pastMemoryLimit() {
		w.opts.Log.Info("stopping: msgctl is past --memory-limit")
		w.stopTaking()
	}
}

func (w *Worker) settleGroup(ctx context.Context, key write, jobs []*job) {
	switch {
	case key.source.waiting(time.Now()):
		w.stuck = append(w.stuck, jobs...)
	case key.to == nil || key.to == key.source.self:
		w.conclude(ctx, key.apply(ctx, jobs))
	case key.to.stalled && jobs[0].outcome.fate != forwarded: // putting these back would run their handlers again
		w.stuck = append(w.stuck, jobs...)
	case key.to.closed():
		w.putBack(jobs, blockedDelay)
	default:
		w.writeAway(ctx, key, jobs)
	}
}

// writeAway writes to another transport. If that takes long, the loop goes on
// without it, so that a stalled target holds up no other, and no claim lapses.
func (w *Worker) writeAway(ctx context.Context, key write, jobs []*job) {
	prompt, gaveUp := make(chan writeResult), make(chan struct{})
	w.background.Go(func() {
		result := key.apply(ctx, jobs)
		select {
		case prompt <- result:
		case <-gaveUp:
			w.late <- result
		}
	})
	patience := stallTime
	for _, s := range w.sources {
		patience = min(patience, s.receiver.Lease()/4)
	}
	select {
	case result := <-prompt:
		w.conclude(ctx, result)
	case <-time.After(patience):
		close(gaveUp)
		key.to.stalled = true
		for _, j := range jobs {
			j.writing = true
		}
	}
}

func (w *Worker) concludeLate(ctx context.Context, result writeResult) {
	result.to.stalled = false
	for _, j := range result.jobs {
		j.writing = false
	}
	w.conclude(ctx, result)
	w.settleAt, w.pollAt = time.Now(), time.Time{}
}

func (key write) apply(ctx context.Context, jobs []*job) writeResult {
	result, receiver := writeResult{write: key, jobs: jobs}, key.source.receiver
	messages := make([]*transport.Message, len(jobs))
	for i, j := range jobs {
		messages[i] = j.message
	}
	switch {
	case key.to == key.source.followUps:
		parents := make([]transport.Parent, len(jobs))
		for i, j := range jobs {
			parents[i] = transport.Parent{Message: j.message, FollowUps: j.outcome.followUps}
		}
		result.lost, result.err = receiver.Dispatch(ctx, parents)
	case key.to != nil:
		moves := make([]transport.Move, len(jobs))
		for i, j := range jobs {
			moves[i] = transport.Move{From: j.message, Outgoing: j.outcome.next}
			if hints := j.message.Hints; hints != nil && key.to == key.source.self {
				moves[i].Hints = hints
			} else if hints != nil && j.outcome.fate != forwarded {
				moves[i].Encoded = moves[i].WithHints(hints)
			}
		}
		result.lost, result.err = receiver.Move(ctx, key.to.sender, moves)
	case key.delete:
		result.lost, result.err = receiver.Delete(ctx, messages)
	default:
		result.lost, result.err = receiver.Release(ctx, messages, key.delay)
	}
	return result
}

// conclude acts on the result of a write.
func (w *Worker) conclude(ctx context.Context, r writeResult) {
	_, byTarget := errors.AsType[*transport.TargetError](r.err)
	// A refused release has no fallback, so it is waited out like an outage.
	refused := errors.Is(r.err, transport.ErrRefused) && (r.to != nil || r.delete)
	// A follow-up's target is not checked at the start, so it may lack its table too.
	dispatch := r.to == r.source.followUps
	refused = refused || dispatch && byTarget && !errors.Is(r.err, transport.ErrUnreachable)
	if byTarget && !dispatch { // it may have taken some
		r.jobs = slices.DeleteFunc(r.jobs, func(j *job) bool {
			if j.message.Sent {
				w.toSettle(j)
			}
			return j.message.Sent
		})
	}
	if len(r.jobs) == 1 && errors.Is(r.err, transport.ErrUnstorable) {
		if o, differs := w.inASCII(r.jobs[0]); differs {
			r.jobs[0].outcome = o
			w.toSettle(r.jobs[0])
			return
		}
	}
	switch first := r.jobs[0]; {
	case r.err == nil:
		w.noteOutcome(ctx, r.source, nil)
		for _, j := range r.jobs {
			w.settled(j, slices.Contains(r.lost, j.message))
		}
	case refused && len(r.jobs) > 1: // halve the batch until the culprit stands alone
		for i, j := range r.jobs {
			j.half = w.halves + 1 + 2*i/len(r.jobs)
			w.toSettle(j)
		}
		w.halves += 2
	case refused && !byTarget:
		w.opts.Log.Error("a message's row cannot be deleted, so it will run again", "transport", r.source.Name, "id", first.message.ID, "error", r.err)
		w.putBack(r.jobs, pinnedDelay)
	case refused && (dispatch || first.outcome.fate == forwarded || first.outcome.fate == retried):
		counted := first.outcome.isFailure()
		if first.outcome, first.message.Sent = w.afterRefusal(first, r.err), false; !counted {
			w.countFailure(first.outcome)
		}
		w.toSettle(first)
	case refused:
		w.opts.Log.Error("a transport refused a message, which stays where it is and will run again",
			"transport", r.source.Name, "id", first.message.ID, "refused_by", r.to.name, "error", r.err)
		w.putBack(r.jobs, blockedDelay)
	case byTarget && dispatch: // putting these back would run their handlers again
		w.logOutage("waiting for the target of a follow-up", r.source.Name, r.err.Error())
		for _, j := range r.jobs {
			j.retryAt = time.Now().Add(probeInterval)
		}
		w.stuck = append(w.stuck, r.jobs...)
	case byTarget:
		w.markDown(ctx, r.to, r.err)
		w.putBack(r.jobs, blockedDelay)
	default:
		w.noteOutcome(ctx, r.source, r.err)
		for _, j := range r.jobs {
			j.doubtful = true
		}
		w.stuck = append(w.stuck, r.jobs...)
	}
}

// putBack leaves messages as they were claimed. They go to the back of their
// queue so that others flow, unless claims will pass over them anyway.
func (w *Worker) putBack(jobs []*job, delay time.Duration) {
	for _, j := range jobs {
		next := transport.Outgoing{Delay: delay}
		if o := j.outcome; o.fate == forwarded {
			w.counted-- // nothing has run
			if closed, blocked := j.source.closedTargets(); blocked || slices.Contains(closed, o.to.name) && j.message.MarkedFor(o.to.name) {
				next.Delay = 0
			}
		}
		j.outcome, j.message.Sent = outcome{fate: postponed, next: next}, false
		w.toSettle(j)
	}
}
