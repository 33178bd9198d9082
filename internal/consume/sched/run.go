package sched

import "slices"

// A run is several messages of one ordered key that are claimed together. Each waits until the one before it has succeeded.

// successesPerStep is how many successes in a row earn a run one more message.
const successesPerStep = 64

// runLength returns how many messages of one key a claim may take. That is more than 1 only amid a backlog
// of fast messages that succeed, and few enough that the claim has at least two keys for each slot.
func (s *Scheduler) runLength(src *source, count int) int {
	if !src.Ordered || src.Limited || src.BatchSize > 1 || s.config.FetchSize > 0 {
		return 1
	}
	return max(1, min(src.successes/successesPerStep, count/(2*s.scale.slots)))
}

// isFinal reports whether the handler has succeeded and only the delete is left
// to do. If the delete never happens, the message is repeated, as after a crash.
func (r Result) isFinal() bool { return r.Kind == Handled && r.Target == NoTarget }

// passOn lets the next job of a run start, or else releases the rest of the run.
// A dead worker's message is released too. It will be first in the next claim, and run alone.
func (s *Scheduler) passOn(from *Job) {
	next := from.Next
	if next == nil || next.state != behind {
		return
	}
	if s.behind--; from.result.isFinal() && next.Deaths == 0 {
		next.state, s.queue = claimed, append(s.queue, next)
	} else {
		s.finish(next, Result{Kind: Released})
	}
}

// waitsForRelease keeps a failure from being written while the rest of its run is still claimed. If the
// worker died between the two writes, the claimed messages would seem to be ahead of the failed message.
func (src *source) waitsForRelease(q *writeQueue) bool {
	releasing := func(other *writeQueue) bool {
		return other.kind == Released && len(other.finished)+len(other.writing) > 0
	}
	return src.Ordered && q.kind != Released && slices.ContainsFunc(src.writes, releasing) &&
		slices.ContainsFunc(q.finished, func(j *Job) bool { return !j.result.isFinal() })
}
