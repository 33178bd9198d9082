package sched

// Ready is the event that a pool has so many processes which have booted, whether they are idle or at work.
type Ready struct {
	Pool, Count int
	Failing     bool // it has none, and cannot boot one just now
}

// pool is the processes of one handler. A message is claimed and started only for a process that is ready.
type pool struct {
	ready, busy int
	failing     bool
}

func (e Ready) apply(s *Scheduler) {
	s.round.over = true // so that a more urgent source which had to wait is asked first
	for _, src := range s.sources {
		if src.Pool == e.Pool {
			src.pool.ready, src.pool.failing = e.Count, e.Failing
			if e.Failing {
				s.releaseQueued(src)
			}
		}
	}
}

// Crowded is the event that the earlier workers of this one's pool still run so many handlers.
type Crowded struct{ Others int }

func (e Crowded) apply(s *Scheduler) { s.others = e.Others }

// slots returns how many jobs may run at once. Together with the others, that is at most twice the concurrency.
func (s *Scheduler) slots() int { return max(min(s.scale.slots, 2*s.config.Slots.Max-s.others), 0) }

// slotsFor returns how many slots could work for a source.
func (s *Scheduler) slotsFor(src *source) int { return min(s.slots(), src.pool.ready) }

// idleFor returns how many slots could start a job of the source now.
func (s *Scheduler) idleFor(src *source) int {
	return min(s.slots()-s.busy, src.pool.ready-src.pool.busy)
}
