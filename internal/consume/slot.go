package consume

import (
	"context"
	"time"

	"msgctl/internal/consume/outcome"
	"msgctl/internal/consume/sched"
	"msgctl/internal/handler"
	"msgctl/internal/transport"
)

// task is what a slot does next: it starts the jobs, or flushes the batches if there are none.
type task struct {
	jobs []*sched.Job
	ctx  context.Context // interrupts their handler
	end  context.CancelFunc
}

func (w *Worker) newTask(jobs []*sched.Job) task {
	t := task{jobs: jobs, ctx: w.life.Abort, end: func() {}}
	if jobOf(jobs[0]).Source.Ordered {
		t.ctx, t.end = context.WithCancel(t.ctx)
		for _, j := range jobs {
			jobOf(j).interrupt = t.end
		}
	}
	return t
}

func (w *Worker) interruptLost(j *job) {
	j.interrupt()
	w.log.Warn("interrupting a handler whose claim is lost, so that its key stays in order", "transport", j.Source.Name, "id", j.ID)
}

func (w *Worker) runSlot() {
	for t := range w.starts {
		if t.jobs == nil {
			w.flush()
			continue
		}
		w.start(t)
		t.end()
	}
}

func (w *Worker) flush() {
	start := time.Now()
	w.handlers.replace(time.Time{}, start)
	for h := range w.plan.Handlers {
		if flusher, defers := h.(handler.Flusher); defers {
			flusher.Flush(w.life.Abort)
		}
	}
	w.handlers.replace(start, time.Time{})
	w.step(sched.Flushed{})
}

// start runs the first of the jobs, and with it those that its handler can take in the same batch. The others go back.
func (w *Worker) start(t task) {
	b := &batch{Worker: w, jobs: t.jobs, since: time.Now()}
	first := b.prepare(t.jobs[0])
	if first == nil {
		b.report(1)
		return
	}
	b.attempts = []*outcome.Attempt{first}
	for _, j := range t.jobs[1:] {
		a, _ := jobOf(j).Prepare()
		if a == nil || !first.SharesBatchWith(a) {
			break
		}
		b.attempts = append(b.attempts, a)
	}
	requests := make([]*handler.Request, len(b.attempts))
	for i, a := range b.attempts {
		requests[i] = b.request(t.jobs[i], a)
	}
	h := first.Route.Handler
	switch {
	case first.Failure != nil:
		b.take([]handler.Result{*first.Failure})
	case len(requests) > 1:
		h.(handler.Batcher).HandleBatch(t.ctx, requests, b.take)
	case first.NeedsHeldInbox():
		jobOf(t.jobs[0]).set(w.handleWithInbox(t.ctx, first))
		b.report(1)
	default:
		b.take([]handler.Result{h.Handle(t.ctx, first.Request)})
	}
}

// batch is the jobs of one Start. Usually there is one.
type batch struct {
	*Worker
	jobs     []*sched.Job
	attempts []*outcome.Attempt // for the first jobs
	reported int                // how many jobs the scheduler has heard of
	since    time.Time          // when the others began
}

// prepare returns nil for a job that has its outcome without a handler.
func (b *batch) prepare(of *sched.Job) *outcome.Attempt {
	j := jobOf(of)
	j.freeCopies()
	a, o := j.Prepare()
	if a != nil && a.Route.Limiter != nil {
		refusal, admitted := b.admit(j, a)
		if !admitted {
			a, o = nil, refusal
		}
	}
	if a == nil {
		j.startedAt = b.since
		b.startSpan(j, o)
		j.set(o)
	}
	return a
}

func (b *batch) request(of *sched.Job, a *outcome.Attempt) *handler.Request {
	j := jobOf(of)
	j.startedAt = b.since
	b.startSpan(j, outcome.Outcome{})
	if j.span != nil {
		a.Request.Trace = j.span.Context()
	}
	j.SetInHandler(true)
	a.Request.IsSpared = of.IsProbe && a.MayBeLast()
	j.History = b.historyEntry(j, outcome.Handled) // for a handler that settles the message itself
	a.Request.Began = func() {
		j.startedAt = time.Now()
		if of == b.jobs[b.reported] {
			b.since = j.startedAt
		}
		b.handlers.set(j, j.startedAt)
		if j.Source.Limiter != nil {
			b.step(sched.Began{Job: of})
		}
	}
	return a.Request
}

// take gets the handler's results for the next jobs.
func (b *batch) take(results []handler.Result) {
	for i, result := range results {
		j, a := jobOf(b.jobs[b.reported+i]), b.attempts[b.reported+i]
		j.freeCopies()
		if result.Verdict == handler.Deferred {
			j.later = func() outcome.Outcome { return b.judge(a, <-result.Later) }
		} else {
			j.set(b.judge(a, result))
		}
	}
	b.report(len(results))
}

// report tells the scheduler of the next n jobs. After the last attempt it gives back the jobs that are left.
func (b *batch) report(n int) {
	now, from := time.Now(), b.reported
	took := now.Sub(b.since) / time.Duration(n)
	b.since, b.reported = now, from+n
	answer := sched.Finished{Jobs: b.jobs[from:b.reported], More: b.reported < len(b.attempts)}
	answer.BatchSize = jobOf(b.jobs[0]).Source.BatchSize()
	var deferred []*sched.Job
	for _, of := range answer.Jobs {
		j := jobOf(of)
		j.took = took
		result := sched.Result{Kind: sched.Deferred, Took: took}
		if j.later == nil {
			result = b.finish(j)
		} else {
			b.handlers.set(j, time.Time{})
			deferred = append(deferred, of)
		}
		if result.Kind == sched.Released && result.Rest == 0 && of != b.jobs[0] {
			result.Kind = sched.Unstarted
		}
		answer.Results = append(answer.Results, result)
	}
	if !answer.More {
		answer.Jobs = b.jobs[from:]
		for _, of := range b.jobs[b.reported:] {
			jobOf(of).SetInHandler(false)
			answer.Results = append(answer.Results, sched.Result{Kind: sched.Unstarted})
		}
		b.stopPastMemoryLimit()
	}
	b.step(answer)
	for _, of := range deferred { // only now does the scheduler know that they are deferred
		b.goroutines.Go(func() { b.resolve(of) })
	}
}

func (w *Worker) resolve(of *sched.Job) {
	j := jobOf(of)
	j.set(j.later())
	w.step(sched.Resolved{Job: of, Result: w.finish(j)})
}

func (w *Worker) finish(j *job) sched.Result {
	hasBegun := w.handlers.remove(j)
	j.SetInHandler(false)
	w.endAdmission(j, time.Now())
	switch o := &j.outcome; {
	case o.Committed:
		w.settled(j, transport.Done)
	case o.Fate == outcome.Released && hasBegun && w.life.Abort.Err() != nil:
		w.log.Warn("the stop has cut a handler short, and its message will run again",
			"transport", j.Source.Name, "id", j.ID, "type", j.about.Type)
	case o.Suspected:
		w.logOutage("a message got no verdict", j.Source.Name, o.Cause.Message, "id", j.ID)
	case o.Fate == outcome.Postponed:
		w.logOutage("the handler's service is unavailable", j.Source.Name, o.Cause.Message, "id", j.ID)
	}
	return w.resultOf(j)
}
