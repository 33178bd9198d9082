package handler

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// memoryCheckInterval keeps the cost of --memory-limit off fast handlers.
	memoryCheckInterval = 100 * time.Millisecond
	firstReplyHint      = 10 * time.Second
	// repeatPause is how long a process must stay silent before it gets the id that it has just
	// answered again. A second reply to the earlier attempt would pass for the reply to this one.
	repeatPause = 500 * time.Millisecond
)

// workerPool keeps long-lived processes, one for each message in hand.
type workerPool struct {
	*launcher
	protocol protocol
	proven   atomic.Bool // some process has read a record
	busy     atomic.Int32

	mu   sync.Mutex
	idle []*workerProcess
}

func newWorkerPool(l *launcher) (Handler, error) {
	if l.opts.MemoryLimit > 0 && !canMeasureMemory {
		return nil, errors.New("--memory-limit can measure worker processes only on Linux: leave it out")
	}
	return &workerPool{launcher: l, protocol: workerProtocol{}}, nil
}

func (pool *workerPool) Handle(ctx context.Context, r *Request) (Result, error) {
	record, err := pool.protocol.encode(r)
	if err != nil {
		return failure(Fail, refusedClass, "write the record: %v", err), nil
	}
	pool.busy.Add(1)
	defer pool.busy.Add(-1)
	for {
		w := pool.takeFor(r.ID)
		fresh := w == nil
		if fresh {
			var result Result
			if w, result, err = pool.spawn(ctx); w == nil {
				return result, err
			}
		}
		line, err := pool.exchange(ctx, w, record)
		if err == nil {
			pool.proven.Store(true)
			result, err := pool.protocol.decode(line, r.ID)
			switch w.answered, w.answeredAt = r.ID, time.Now(); {
			case ctx.Err() != nil: // only a success still counts, since SIGTERM may be what made it fail
				if w.abandon(); result.Verdict != Ack {
					return Result{}, ctx.Err()
				}
			case err != nil:
				w.abandon()
				return failure(Retry, diedClass, "%v", err), nil
			case result.last:
				w.retire()
			default:
				pool.put(w)
			}
			if result.Verdict == Ack {
				pool.missing.succeeded()
			}
			return result, nil
		}

		unread := w.abandon()
		started := unread < w.written
		if started {
			pool.endSessions(w.process)
		}
		switch {
		case ctx.Err() != nil:
			return Result{}, ctx.Err()
		case w.couldNotStart() && !pool.protocol.greets():
			return pool.judgeMissingProgram(r, w.process)
		case errors.Is(err, errReplyTooLong):
			return failure(Retry, diedClass, "%v", err), nil
		case started:
			pool.proven.Store(true)
			return w.result(Retry, diedClass, "the worker ended without a reply on file descriptor 3: "+w.ending()), nil
		case fresh:
			return pool.endedEarly(w)
		}
		// It ended between records, which is no attempt.
	}
}

// spawn returns a new process that is ready for a record, or else what Handle should.
func (pool *workerPool) spawn(ctx context.Context) (*workerProcess, Result, error) {
	w, err := startWorker(pool.launcher, pool.protocol)
	if err != nil {
		result, err := pool.startFailure(err)
		return nil, result, err
	}
	if !pool.protocol.greets() {
		return w, Result{}, nil
	}
	hello, err := w.exchange(ctx, nil, syscall.SIGTERM)
	if err == nil && ctx.Err() == nil {
		if err = pool.protocol.checkHello(hello); err != nil {
			w.retire()
			return nil, Result{}, err
		}
		pool.proven.Store(true)
		return w, Result{}, nil
	}
	if w.abandon(); ctx.Err() != nil {
		return nil, failure(Unavailable, diedClass, "the application did not finish starting in time"), nil
	}
	result, err := pool.endedEarly(w)
	return nil, result, err
}

// endedEarly judges a process that ended before it read a record. A command
// that has worked before is down, as in a deploy. One that never has is wrong.
func (pool *workerPool) endedEarly(w *workerProcess) (Result, error) {
	if pool.proven.Load() || w.status() == statusUnavailable || w.status() < 0 {
		return w.result(Unavailable, diedClass, "the worker ended before it read a record: "+w.ending()), nil
	}
	return Result{}, pool.cannotStart("it ended before it read a record: %s", w.ending())
}

// exchange adds a hint for the usual first mistake, a reply written to stdout.
func (pool *workerPool) exchange(ctx context.Context, w *workerProcess, record []byte) ([]byte, error) {
	if !pool.proven.Load() {
		defer time.AfterFunc(firstReplyHint, func() {
			pool.opts.Log.Warn("no reply from the worker yet: it must write one line for each record to file descriptor 3, and flush it")
		}).Stop()
	}
	return w.exchange(ctx, record, pool.protocol.interruptSignal())
}

// takeFor returns an idle process that can be trusted with a record, or nil.
func (pool *workerPool) takeFor(id string) *workerProcess {
	for {
		w := pool.take()
		if w == nil {
			return nil
		}
		if w.answered == id && !pool.protocol.greets() {
			pause := min(repeatPause, cmp.Or(pool.opts.Timeout/4, repeatPause)) // it counts as the handler's time
			time.Sleep(time.Until(w.answeredAt.Add(pause)))
		}
		if !w.hasUnreadLine() {
			return w
		}
		pool.opts.Log.Warn("restarting a worker process that wrote a line which answers no record: it must write one line for each record")
		w.retire()
	}
}

// take returns the process that was used last, or nil.
func (pool *workerPool) take() *workerProcess {
	pool.mu.Lock()
	defer pool.mu.Unlock()
	n := len(pool.idle)
	if n == 0 {
		return nil
	}
	w := pool.idle[n-1]
	pool.idle = pool.idle[:n-1]
	return w
}

func (pool *workerPool) put(w *workerProcess) {
	// Symfony's worker applies the limit itself, to PHP's own figure.
	if limit := pool.opts.MemoryLimit; limit > 0 && !pool.protocol.greets() && time.Since(w.measuredAt) > memoryCheckInterval {
		w.measuredAt = time.Now()
		if size := residentBytes(strconv.Itoa(w.cmd.Process.Pid)); size > limit {
			pool.opts.Log.Info("restarting a worker process past --memory-limit", "bytes", size)
			w.retire()
			return
		}
	}
	pool.mu.Lock()
	defer pool.mu.Unlock()
	pool.idle = append(pool.idle, w)
}

func (pool *workerPool) Trim(processes int) {
	pool.mu.Lock()
	n := max(0, len(pool.idle)-max(0, processes-int(pool.busy.Load())))
	surplus := slices.Clone(pool.idle[:n])
	pool.idle = slices.Delete(pool.idle, 0, n)
	pool.mu.Unlock()

	var retiring sync.WaitGroup
	for _, w := range surplus {
		retiring.Go(w.retire)
	}
	retiring.Wait()
}

func (pool *workerPool) Close() {
	pool.Trim(0)
	pool.launcher.Close()
}
