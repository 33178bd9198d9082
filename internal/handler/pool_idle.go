package handler

import (
	"cmp"
	"slices"
	"strconv"
	"sync"
	"time"
)

const (
	// memoryCheckInterval keeps the cost of --memory-limit off fast handlers.
	memoryCheckInterval = 100 * time.Millisecond
	// repeatPause is how long a process must stay silent before it is given the same id that it has just
	// answered. Otherwise a second reply to the earlier attempt would pass for the reply to the new attempt.
	repeatPause = 500 * time.Millisecond
)

// takeFor returns an idle process that can be trusted with a record, or nil.
func (pool *workerPool) takeFor(r *Request) *workerProcess {
	id := r.ID
	for {
		w := pool.takeIf(func(*workerProcess) bool { return true })
		if w == nil || pool.protocol.greets() { // the only line that the bridge writes unasked is its goodbye
			return w
		}
		if w.answered == id {
			pause := min(repeatPause, cmp.Or(r.Timeout/4, repeatPause)) // it counts as the handler's time
			time.Sleep(time.Until(w.answeredAt.Add(pause)))
		}
		if !w.hasUnreadLine() {
			return w
		}
		pool.restarted(byUnfitness, "error", "it wrote a line which answers no record: it must write one line for each record")
		w.retire()
	}
}

// takeIf returns the idle process that was used last among those that fit, or nil.
func (pool *workerPool) takeIf(fits func(*workerProcess) bool) *workerProcess {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	for i, w := range slices.Backward(pool.idle) {
		if fits(w) {
			pool.idle = slices.Delete(pool.idle, i, i+1)
			return w
		}
	}
	return nil
}

func (pool *workerPool) put(w *workerProcess) {
	// Symfony's worker applies the limit itself, to PHP's own figure.
	if limit := pool.opts.MemoryLimit; limit > 0 && !pool.protocol.greets() && time.Since(w.measuredAt) > memoryCheckInterval {
		w.measuredAt = time.Now()
		if size := residentBytes(strconv.Itoa(w.cmd.Process.Pid)); size > limit {
			pool.restarted(byMemoryLimit, "bytes", size)
			w.retire()
			return
		}
	}
	pool.mu.Lock()
	pool.idle = append(pool.idle, w)
	pool.mu.Unlock()
	if w.hasExited() { // while it was not yet idle
		pool.reap(w)
	}
}

// Trim spares the processes that have a batch in hand.
func (pool *workerPool) Trim(processes int) {
	pool.mu.Lock()
	var surplus []*workerProcess
	n := len(pool.idle) - max(0, processes-int(pool.busy.Load()))
	pool.idle = slices.DeleteFunc(pool.idle, func(w *workerProcess) bool {
		goes := len(surplus) < n && len(w.deferred) == 0
		if goes {
			surplus = append(surplus, w)
		}
		return goes
	})
	pool.mu.Unlock()

	var retiring sync.WaitGroup
	for _, w := range surplus {
		retiring.Go(w.retire)
	}
	retiring.Wait()
}

func (pool *workerPool) Close() {
	pool.Trim(0)
	pool.reapers.Wait()
	pool.launcher.Close()
}
