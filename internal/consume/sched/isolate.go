package sched

import "time"

// mayKillWorker is true for a message that has been present at two deaths of a worker. One death is rarely any message's fault.
func mayKillWorker(j *Job) bool { return j.Deaths >= 2 }

// isolate runs such a message while nothing else runs. If this worker dies too, the death can be put down to that message.
func (s *Scheduler) isolate() {
	j := s.isolated
	if j == nil {
		return
	}
	switch src := s.sources[j.Source]; {
	case j.state != isolated:
	case s.shutdown.begun || j.refreshedAt.IsZero():
		s.finish(j, Result{Kind: Released})
	case src.refreshedAlone == j || s.onlyStuckOutcomes():
		j.state, src.staleAt = claimed, time.Time{}
		s.queue = append(s.queue, j)
	case s.held == 1: // a refresh records that the worker holds nothing else
		src.refreshAt = s.now
	}
	if j.state >= finished {
		s.isolated = nil
	}
}

// onlyStuckOutcomes reports whether all jobs but the isolated one wait for an outage to end.
func (s *Scheduler) onlyStuckOutcomes() bool {
	stuck := 0
	for _, src := range s.sources {
		for _, q := range src.writes {
			if s.stuck(src, q) {
				stuck += len(q.finished) + len(q.writing)
			}
		}
	}
	return stuck > 0 && stuck == s.held-1
}
