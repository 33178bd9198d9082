package consume

import (
	"time"

	"msgctl/internal/consume/outcome"
	"msgctl/internal/consume/sched"
	"msgctl/internal/handler"
)

// series is the jobs of one Start. It lets the handler look ahead at them, and gathers their results for the scheduler.
type series struct {
	handler.Series
	w        *Worker
	left     []*sched.Job       // whose turn has not come
	first    *outcome.Attempt   // nil unless the handler may look ahead
	prepared []*outcome.Attempt // for the first jobs of left, and for the job whose turn it is until prepare has been called
	answer   sched.Finished
	deferred []*sched.Job // among those of the answer
}

func (w *Worker) newSeries(jobs []*sched.Job) *series {
	s := &series{w: w, left: jobs}
	s.StartBy, s.Next = time.Now().Add(sched.SeriesPatience), s.lookAhead
	s.Withdraw = func() {
		s.giveBack()
		s.report(true)
	}
	return s
}

// take returns the jobs whose turn it is.
func (s *series) take() (jobs []*sched.Job) {
	n := 1
	if source := jobOf(s.left[0]).Source; source.Origins == nil && source.Route.SQL != nil {
		n = len(s.left)
	}
	jobs, s.left = s.left[:n], s.left[n:]
	return jobs
}

func (s *series) prepare(j *job) (a *outcome.Attempt, o outcome.Outcome) {
	if len(s.prepared) == 0 {
		return j.Prepare()
	}
	a, s.prepared = s.prepared[0], s.prepared[1:]
	return a, o
}

// join lets an attempt's handler see the series. A traced attempt runs by itself, since its record needs a span that has begun.
func (s *series) join(a *outcome.Attempt) {
	if s.first == nil && s.w.opts.Tracer == nil && !s.brokeOff(a) {
		s.first = a
	}
	if s.first != nil {
		a.Request.Series = &s.Series
	}
}

// lookAhead returns the request of one more job, provided that it is to be handled just as the first is.
func (s *series) lookAhead() *handler.Request {
	if len(s.prepared) == len(s.left) {
		return nil
	}
	a, _ := jobOf(s.left[len(s.prepared)]).Prepare()
	if a == nil || a.Route != s.first.Route || a.Request.Receiver != s.first.Request.Receiver || a.Request.Entry.Inbox != s.first.Request.Entry.Inbox || s.brokeOff(a) {
		return nil
	}
	s.prepared = append(s.prepared, a)
	return a.Request
}

func (s *series) brokeOff(a *outcome.Attempt) bool {
	_, marked := s.w.brokeOff.Load(a.ID)
	return marked || a.Request.BrokeOffBefore
}

// addResult is for a job that has had its turn.
func (s *series) addResult(of *sched.Job, sentAhead bool) {
	j := jobOf(of)
	result := sched.Result{Kind: sched.Deferred, Took: j.took, Prefetch: j.prefetch}
	if j.later != nil {
		s.w.handlers.set(j, time.Time{})
		s.deferred = append(s.deferred, of)
	} else if result = s.w.finish(j); sentAhead && result.Kind == sched.Released && result.Rest == 0 {
		result.Kind = sched.Unstarted
	}
	s.answer.Jobs, s.answer.Results = append(s.answer.Jobs, of), append(s.answer.Results, result)
}

// giveBack is for the jobs whose turn will not come.
func (s *series) giveBack() {
	for _, j := range s.left {
		s.answer.Jobs, s.answer.Results = append(s.answer.Jobs, j), append(s.answer.Results, sched.Result{Kind: sched.Unstarted})
	}
	s.left, s.prepared = nil, nil
}

// report tells the scheduler the results so far.
func (s *series) report(more bool) {
	s.answer.More = more
	s.w.step(s.answer)
	for _, of := range s.deferred { // only now does the scheduler know that they are deferred
		s.w.goroutines.Go(func() {
			j := jobOf(of)
			j.set(j.later())
			s.w.step(sched.Resolved{Job: of, Result: s.w.finish(j)})
		})
	}
	s.answer.Jobs, s.answer.Results, s.deferred = s.answer.Jobs[:0], s.answer.Results[:0], nil
}
