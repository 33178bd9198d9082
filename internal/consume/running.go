package consume

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"msgctl/internal/consume/plan"
	"msgctl/internal/transport"
)

// maxShown bounds what a heartbeat says is running.
const maxShown = 500

// runningJobs are the jobs that handlers have. Any goroutine may call it.
type runningJobs struct {
	mu    sync.Mutex
	since map[*job]time.Time // zero while a job only waits for its batch to fill
}

type runningJob struct {
	source *plan.Source
	transport.Running
	took time.Duration
}

func (r *runningJobs) set(j *job, since time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.since[j] = since
}

func (r *runningJobs) remove(j *job) (hasBegun bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, hasBegun = r.since[j]
	delete(r.since, j)
	return hasBegun
}

// replace gives the start time since to every job whose start time is old. A flush uses it to count deferred jobs as running.
func (r *runningJobs) replace(old, since time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for j, t := range r.since {
		if t.Equal(old) {
			r.since[j] = since
		}
	}
}

func (r *runningJobs) longestFirst() (jobs []runningJob) {
	r.mu.Lock()
	for j, since := range r.since {
		took := time.Since(since)
		if !since.IsZero() {
			jobs = append(jobs, runningJob{
				j.Source, transport.Running{
					Transport: j.Source.Name, ID: j.ID, MessageID: j.about.MessageID, Type: j.about.Type, Seconds: took.Seconds(),
				}, took,
			})
		}
	}
	r.mu.Unlock()
	slices.SortFunc(jobs, func(a, b runningJob) int { return cmp.Compare(b.took, a.took) })
	return jobs
}

// Running returns the messages that hold up a transport, and then what the handlers are at work on, the longest first.
func (r *reporter) Running() (list []transport.Running) {
	list = r.holds.list(time.Now())
	jobs := r.handlers.longestFirst()
	for _, j := range jobs[:min(len(jobs), maxShown)] {
		list = append(list, j.Running)
	}
	return list
}

// hung returns an error if a handler has run for longer than its transport's Alarm.MaxRuntime.
func (r *runningJobs) hung() error {
	for _, j := range r.longestFirst() {
		if limit := j.source.Alarm.MaxRuntime; limit > 0 && j.took > limit {
			return fmt.Errorf("a handler of transport %q has run for longer than %v", j.Transport, limit)
		}
	}
	return nil
}
