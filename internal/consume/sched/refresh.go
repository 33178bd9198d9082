package sched

import "time"

// Refresh is the command to extend the claims on one source's jobs. Refreshed answers it.
type Refresh struct {
	Source int
	Jobs   []*Job

	at    time.Time
	alone bool // the worker holds one job in all
}

// Refreshed is the answer to a Refresh.
type Refreshed struct {
	Refresh
	Lost   []*Job
	Failed bool
}

type refreshState struct {
	lease          time.Duration
	refreshAt      time.Time // zero if no job needs it
	refreshing     bool      // no write starts meanwhile, as calls about one message must not overlap
	refreshRetry   backoff
	refreshedAlone *Job      // at the last refresh
	doubtedAt      time.Time // of a Confirm that has no answer yet
}

func (s *Scheduler) refreshInterval(src *source) time.Duration {
	return min(s.config.Keepalive, src.lease/4)
}

func needsRefresh(j *Job) bool { return j.state != settling && !j.refreshedAt.IsZero() }

func (s *Scheduler) planRefresh(src *source) {
	src.refreshAt = time.Time{}
	for _, j := range src.jobs {
		if needsRefresh(j) {
			src.refreshAt = earliest(src.refreshAt, j.refreshedAt)
		}
	}
	if !src.refreshAt.IsZero() {
		src.refreshAt = src.refreshAt.Add(s.refreshInterval(src))
	}
}

// refresh keeps other workers from a message whose handler is slow, or whose outcome has to wait.
func (s *Scheduler) refresh(src *source) {
	if src.refreshing || src.refreshAt.IsZero() || !s.due(src.refreshAt) || !s.due(src.refreshRetry.until) {
		return
	}
	r := Refresh{Source: src.index, at: s.now, alone: s.held == 1}
	for _, j := range src.jobs {
		if needsRefresh(j) {
			r.Jobs = append(r.Jobs, j)
		}
	}
	src.refreshAt = time.Time{}
	if len(r.Jobs) > 0 {
		src.refreshing = true
		s.do(r)
	}
}

func (e Refreshed) apply(s *Scheduler) {
	src := s.sources[e.Source]
	src.refreshing, src.refreshedAlone = false, nil
	src.refreshRetry.record(s.now, e.Failed)
	if e.Failed {
		src.refreshRetry.until = earliest(src.refreshRetry.until, s.now.Add(s.refreshInterval(src)))
	} else {
		for _, j := range e.Jobs {
			j.refreshedAt, j.checkedAt = e.at, e.at
		}
		for _, j := range e.Lost {
			j.refreshedAt = time.Time{}
			if src.Ordered && j.state == running {
				s.do(Interrupt{j})
			}
		}
		if e.alone {
			src.refreshedAlone = e.Jobs[0]
		}
	}
	s.planRefresh(src)
}
