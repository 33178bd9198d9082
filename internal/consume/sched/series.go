package sched

import (
	"slices"
	"time"
)

// A series is several jobs that one slot takes at once, for a handler that can be sent them ahead. They run one after the other.

const (
	// A series is about seriesTime of work, and no more than seriesBytes.
	seriesTime  = 25 * time.Millisecond
	seriesBytes = 256 << 10
	// SeriesPatience is how long a job may wait for its turn in a series, before its slot gives it back.
	SeriesPatience = 100 * time.Millisecond
	// successesPerJob is how many successes in a row earn a series one more job. Any other result may end a series.
	successesPerJob = 4
)

type seriesState struct {
	prefetch int // as in the latest Result
	unbroken int // how many results in a row were successes
}

func (st *seriesState) noteForSeries(r Result) {
	if st.unbroken++; r.Kind != Handled && r.Kind != Deferred {
		st.unbroken = 0
	}
	if r.Kind != Unstarted {
		st.prefetch = r.Prefetch
	}
}

// seriesLength returns how many jobs at the head of the queue go to one slot. It leaves the other slots their share.
func (s *Scheduler) seriesLength(src *source) int {
	if src.prefetch == 0 || src.Limited || s.config.FetchSize > 0 {
		return 1
	}
	share := (len(s.queue) + s.running) / s.scale.slots
	most := min(1+src.prefetch, 1+src.unbroken/successesPerJob, int(seriesTime/max(src.average, 1)), share, len(s.queue), s.room()-s.running)
	bytes := 0
	for n, j := range s.queue[:most] {
		if bytes += j.Size; j.Source != src.index || j.Deaths > 0 || bytes > seriesBytes {
			return max(n, 1)
		}
	}
	return max(most, 1)
}

// takeBack returns jobs to the head of the queue. If the rest of their claim has been released, they are released too.
func (s *Scheduler) takeBack(src *source, unstarted []*Job) {
	if len(unstarted) == 0 {
		return
	}
	for _, j := range unstarted {
		j.state = claimed
	}
	if s.queue = slices.Insert(s.queue, 0, unstarted...); src.staleAt.IsZero() {
		src.staleAt = s.now
	}
}
