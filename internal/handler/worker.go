package handler

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// memoryCheckInterval keeps the cost of --memory-limit off fast handlers.
	memoryCheckInterval = 100 * time.Millisecond
	firstReplyHint      = 10 * time.Second
)

// workerPool keeps long-lived processes, one for each message in hand.
type workerPool struct {
	*launcher
	proven atomic.Bool // some process has read a record
	busy   atomic.Int32

	mu   sync.Mutex
	idle []*workerProcess
}

func newWorkerPool(l *launcher) (Handler, error) {
	if l.opts.MemoryLimit > 0 && !canMeasureMemory {
		return nil, errors.New("--memory-limit can measure worker processes only on Linux: leave it out")
	}
	return &workerPool{launcher: l}, nil
}

func (pool *workerPool) Handle(ctx context.Context, r *Request) (Result, error) {
	record, err := encodeRecord(r)
	if err != nil {
		return failure(Fail, refusedClass, "write the record: %v", err), nil
	}
	pool.busy.Add(1)
	defer pool.busy.Add(-1)
	for {
		w := pool.take()
		fresh := w == nil
		if fresh {
			if w, err = startWorker(pool.launcher); err != nil {
				return pool.startFailure(err)
			}
		}
		line, err := pool.exchange(ctx, w, record)
		if err == nil {
			pool.proven.Store(true)
			result, err := decodeReply(line, r.ID)
			if err != nil {
				w.abandon()
				return failure(Retry, diedClass, "%v", err), nil
			}
			pool.put(w)
			return result, nil
		}

		unread := w.abandon()
		switch started := unread < w.written; {
		case ctx.Err() != nil:
			return Result{}, ctx.Err()
		case w.couldNotStart():
			return Result{}, pool.cannotStart("%s", w.ending())
		case errors.Is(err, errReplyTooLong):
			return failure(Retry, diedClass, "%v", err), nil
		case started:
			pool.proven.Store(true)
			return w.result(Retry, diedClass, "the worker ended without a reply on file descriptor 3: "+w.ending()), nil
		case !fresh: // it ended between records, which is no attempt
		case pool.proven.Load() || w.status() == statusUnavailable || w.status() < 0:
			return w.result(Unavailable, diedClass, "the worker ended before it read a record: "+w.ending()), nil
		default:
			return Result{}, pool.cannotStart("it ended before it read a record: %s", w.ending())
		}
	}
}

// exchange adds a hint for the usual first mistake, a reply written to stdout.
func (pool *workerPool) exchange(ctx context.Context, w *workerProcess, record []byte) ([]byte, error) {
	if !pool.proven.Load() {
		defer time.AfterFunc(firstReplyHint, func() {
			pool.opts.Log.Warn("no reply from the worker yet: it must write one line for each record to file descriptor 3, and flush it")
		}).Stop()
	}
	return w.exchange(ctx, record)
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
	if limit := pool.opts.MemoryLimit; limit > 0 && time.Since(w.measuredAt) > memoryCheckInterval {
		w.measuredAt = time.Now()
		if size := residentBytes(strconv.Itoa(w.cmd.Process.Pid)); size > limit {
			pool.opts.Log.Info("restarting a worker process past --memory-limit", "bytes", size)
			w.retire()
			return
		}
	}
	if w.replies.Buffered() > 0 { // the next message would be blamed for it
		pool.opts.Log.Warn("restarting a worker process that wrote more than one reply")
		w.retire()
		return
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
