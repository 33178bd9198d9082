package consume

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"msgctl/internal/transport"
)

// maxShown bounds what a heartbeat says is running.
const maxShown = 500

// runningJobs are the jobs that handlers are at work on. Any goroutine may call it.
type runningJobs struct {
	mu   sync.Mutex
	jobs map[*job]struct{}
}

func (r *runningJobs) add(j *job) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.jobs[j] = struct{}{}
}

func (r *runningJobs) remove(j *job) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.jobs, j)
}

func (r *runningJobs) longestFirst() []*job {
	r.mu.Lock()
	jobs := slices.Collect(maps.Keys(r.jobs))
	r.mu.Unlock()
	slices.SortFunc(jobs, func(a, b *job) int { return a.startedAt.Compare(b.startedAt) })
	return jobs
}

// Running returns what the handlers are at work on, the longest first.
func (r *reporter) Running() (list []transport.Running) {
	jobs := r.handlers.longestFirst()
	for _, j := range jobs[:min(len(jobs), maxShown)] {
		list = append(list, transport.Running{Transport: j.Source.Name, ID: j.ID, MessageID: j.about.MessageID, Type: j.about.Type, Seconds: time.Since(j.startedAt).Seconds()})
	}
	return list
}

// hung names a handler that is past its transport's alarm.
func (r *runningJobs) hung() error {
	for _, j := range r.longestFirst() {
		if limit := j.Source.Alarm.MaxRuntime; limit > 0 && time.Since(j.startedAt) > limit {
			return fmt.Errorf("a handler of transport %q has run for longer than %v", j.Source.Name, limit)
		}
	}
	return nil
}
