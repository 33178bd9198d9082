package consume

import (
	"context"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/consume/sched"
	"msgctl/internal/transport"
)

const (
	pruneInterval, clockCheckInterval = time.Minute, time.Minute
	// pruneRest is how long pruning pauses after each transaction, as a multiple of the time that the transaction took.
	pruneRest = 4
	// indexInterval bounds how long a new key goes unnoticed while other keys keep the slots busy.
	indexInterval = 250 * time.Millisecond
)

// watch starts what runs beside the scheduler. Each table has its own goroutines, so that a lock on one holds up no other.
func (w *Worker) watch() {
	tables, indexes := map[int][]int{}, map[string]int{}
	for i, s := range w.plan.Sources {
		tables[w.tableOf(s)], indexes[s.Name] = append(tables[w.tableOf(s)], i), i
	}
	for i, s := range w.plan.Sources {
		if s.Index != nil {
			w.every(indexInterval, func() { w.updateIndex(i) })
		}
	}
	if w.opts.Concurrency.Min < w.opts.Concurrency.Max {
		for _, sources := range tables {
			w.every(sched.ScaleInterval, func() { w.countReady(sources) })
		}
	}
	if w.opts.Once {
		return
	}
	w.watchLogins()
	for in := range w.plan.Recording {
		w.every(min(pruneInterval, in.Retention), func() {
			if _, err := in.Prune(w.ctx, pruneRest); err != nil && w.ctx.Err() == nil {
				w.logOutage("cannot prune the inbox", in.Consumer, err.Error())
			}
		})
	}
	warned := map[int]bool{}
	w.every(clockCheckInterval, func() {
		for first := range tables {
			warned[first] = warned[first] || w.warnOfClock(w.plan.Sources[first].Receiver)
		}
	})
	w.goroutines.Go(func() {
		w.transports.Watch(w.ctx, w.consumed(), func(name string) {
			if i, named := indexes[name]; named {
				w.step(sched.Woken{Source: i})
			} else {
				w.step(sched.WokenAll{})
			}
		}, func(text, name string, err error) { w.logOutage(text, name, err.Error()) })
	})
}

// every calls fn now, and again after each interval until the worker ends.
func (w *Worker) every(interval time.Duration, fn func()) {
	w.goroutines.Go(func() {
		for ok := true; ok; ok = sleep(w.ctx, nil, interval) {
			fn()
		}
	})
}

func (w *Worker) consumed() (transports []*config.Transport) {
	for _, s := range w.plan.Sources {
		transports = append(transports, s.Transport)
	}
	return transports
}

func (w *Worker) updateIndex(source int) {
	s := w.plan.Sources[source]
	for more := true; more && w.life.Taking.Err() == nil; {
		var changed bool
		var err error
		changed, more, err = s.Index.Update(w.ctx)
		if changed {
			w.step(sched.Woken{Source: source})
		} else if err != nil && w.ctx.Err() == nil {
			w.logOutage("cannot read the keys of new messages", s.Name, err.Error())
		}
	}
}

func (w *Worker) countReady(sources []int) {
	for _, i := range sources {
		if s := w.plan.Sources[i]; s.Weight > 0 {
			ready, _ := s.Receiver.CountReady(w.ctx, w.opts.Concurrency.EnoughToCount(s.Weight)) // claims report outages
			w.step(sched.Counted{Source: i, Ready: ready})
		}
	}
}

// warnOfClock logs a warning if a table has rows from the future, and reports whether it did.
func (w *Worker) warnOfClock(r transport.Receiver) bool {
	clocked, ok := r.(transport.Clocked)
	if !ok {
		return false
	}
	ctx, cancel := context.WithTimeout(w.ctx, clockCheckInterval)
	defer cancel()
	warning, _ := clocked.ClockWarning(ctx, transport.ClockSample) // claims report outages
	if warning != "" {
		w.log.Warn(warning)
	}
	return warning != ""
}
