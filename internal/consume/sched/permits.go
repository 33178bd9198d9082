package sched

import "time"

// Report is the command to tell the other workers of a source with limits what has become of its permits. Reported answers it.
type Report struct {
	Source  int
	Permits []Permit
}

// Permit is the state of a job's share of the limits.
type Permit struct {
	Job       *Job
	StartedAt time.Time // at the latest; zero if it has not started
	Done      bool
}

// Reported is the answer to a Report.
type Reported struct {
	Report
	Failed bool
}

type permitState struct {
	done        []Permit // that have yet to be reported
	reporting   bool
	reportAt    time.Time // when to report the permits that are not done; zero if there are none
	reportRetry backoff
}

// reportInterval is short enough that a permit which has not started never counts as started, and
// that other workers learn of a start while it is still well inside the rate's window.
func reportInterval(src *source) time.Duration { return min(3*time.Second, src.Window/4) }

// Began is the event that the handler has been given a job that has a permit. Until then, the permit counts as about to start.
type Began struct{ Job *Job }

// The handler is given a moment to begin its work, so that the start is counted no earlier than that.
func (e Began) apply(s *Scheduler) {
	e.Job.startedAt = s.now.Add(s.sources[e.Job.Source].Window / 20)
}

// noteEnd counts a job's start as no later than its end. If the end comes soon, it is known to be late enough, and counts as the start.
func (s *Scheduler) noteEnd(j *Job) {
	src := s.sources[j.Source]
	if src.Limited && (j.startedAt.IsZero() || s.now.Sub(j.startedAt) <= src.Window/20) {
		j.startedAt = s.now
	}
}

func (s *Scheduler) permitOf(j *Job) Permit {
	return Permit{Job: j, Done: j.state == settled, StartedAt: j.startedAt}
}

func (s *Scheduler) report(src *source) {
	if !src.Limited || src.reporting {
		return
	}
	if len(src.jobs) == 0 || src.Window == 0 {
		src.reportAt = time.Time{}
	} else if src.reportAt.IsZero() {
		src.reportAt = s.now.Add(reportInterval(src))
	}
	renew := !src.reportAt.IsZero() && s.due(src.reportAt)
	if !renew && len(src.done) == 0 || !s.due(src.reportRetry.until) {
		return
	}
	r := Report{Source: src.index, Permits: src.done}
	if renew {
		src.reportAt = s.now.Add(reportInterval(src))
		for _, j := range src.jobs {
			r.Permits = append(r.Permits, s.permitOf(j))
		}
	}
	src.done, src.reporting = nil, true
	s.do(r)
}

func (e Reported) apply(s *Scheduler) {
	src := s.sources[e.Source]
	src.reporting = false
	src.reportRetry.record(s.now, e.Failed)
	for _, p := range e.Permits {
		if p.Done && e.Failed {
			src.done = append(src.done, p)
		} else if p.Done {
			src.lookAgain()
		}
	}
}
