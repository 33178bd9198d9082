package sched

import "time"

// Confirm is the event that a source's database may have lost claims, as in a failover. Confirmed answers it.
type Confirm struct{ Source int }

// Confirmed is the command to let others know that no job of the source still runs on a claim from before the Confirm.
type Confirmed struct{ Source int }

// Interrupt is the command to end the handler of a job that has lost its claim, since the rest of its key must not run beside it.
type Interrupt struct{ Job *Job }

func (e Confirm) apply(s *Scheduler) { s.sources[e.Source].doubtedAt = s.now }

// confirm has each claim refreshed that is in doubt, and waits for the jobs that turn out to have none.
func (s *Scheduler) confirm(src *source) {
	if src.doubtedAt.IsZero() {
		return
	}
	waits := src.table.claiming && src.table.askedAt.Before(src.doubtedAt)
	for _, j := range src.jobs {
		switch lost := j.refreshedAt.IsZero(); {
		case j.state >= finished:
		case lost:
			waits = waits || j.state == running || j.state == deferred
		case j.checkedAt.Before(src.doubtedAt):
			waits, src.refreshAt = true, s.now
		}
	}
	if !waits {
		src.doubtedAt = time.Time{}
		s.do(Confirmed{src.index})
	}
}
