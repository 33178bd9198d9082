package sched

// If an ordered source has fewer keys than a claim has room for, the claim takes several messages of each key.
// Each of those starts only once the one before it has been deleted, and is released if anything else becomes of that one.

// maxPerKey is how many messages of one ordered key a claim takes.
const maxPerKey = 16

// perKey is 1 for a source with limits, since a message that waits would keep its permit from others.
// It is also 1 for an outbox, where that message would keep a relay from the rest of its line.
func (src *source) perKey() int {
	if src.Limited || len(src.Required)+len(src.Skippable) > 0 {
		return 1
	}
	return min(src.perSlot(), maxPerKey)
}

// lineUp has a job wait for the one before it. A job that has to run apart from all others waits for a claim in which it is first.
func (s *Scheduler) lineUp(j *Job) {
	if mayKillWorker(j) || j.After.state == finished {
		s.finish(j, Result{Kind: Released})
		return
	}
	j.state, j.After.follower = following, j
	j.After = nil
	s.following++
}

// handOver ends the wait of a job's follower, and reports whether that may start.
func (s *Scheduler) handOver(j *Job, deleted bool) bool {
	next := j.follower
	if next == nil {
		return false
	}
	j.follower = nil
	s.following--
	if !deleted {
		s.finish(next, Result{Kind: Released})
		return false
	}
	next.state, s.queue = claimed, append(s.queue, next)
	if src := s.sources[j.Source]; src.staleAt.IsZero() && s.config.FetchSize == 0 { // the rest of its claim has been released
		src.staleAt = s.now
	}
	return true
}
