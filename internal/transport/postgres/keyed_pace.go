package postgres

import "time"

const (
	// The next sweep follows after sweepRest times as long as the last sweep took, and no sooner than sweepInterval.
	sweepRest     = 40
	sweepInterval = 400 * time.Millisecond
	// If a sweep has mended this many rows, the next follows at once.
	manyMended = 1000
	// The rest after a pass over all ranges doubles each time that a pass has changed nothing, so often and up to so long.
	maxRestDoublings = 5
	longestPassRest  = time.Minute
)

// sweepPace spaces out the sweeps, so that messages which only wait cost next to nothing.
type sweepPace struct {
	nextAt, nextPassAt time.Time
	passTook           time.Duration
	quietPasses        int  // in a row, counting the one that is under way
	pruning            bool // an old index is being removed
}

// swept is what a sweep has done.
type swept struct {
	start, end                 time.Time
	ranges, changed, passEnded bool
	mended                     int
}

func (p *sweepPace) isDue(now time.Time) bool { return now.After(p.nextAt) }

func (p *sweepPace) rests(now time.Time) bool { return now.Before(p.nextPassAt) }

func (p *sweepPace) note(s swept) {
	took := min(s.end.Sub(s.start), 100*time.Millisecond)
	p.nextAt = s.end
	if s.mended < manyMended {
		p.nextAt = s.end.Add(max(sweepRest*took, sweepInterval))
	}
	if s.ranges {
		p.passTook += took
	}
	if s.changed {
		p.quietPasses, p.nextPassAt = 0, time.Time{}
	}
	if !s.passEnded {
		return
	}
	if p.quietPasses > 0 {
		p.nextPassAt = s.end.Add(min(sweepRest*p.passTook<<p.quietPasses, longestPassRest))
	}
	p.passTook, p.quietPasses = 0, min(p.quietPasses+1, maxRestDoublings)
}
