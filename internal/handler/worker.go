package handler

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"msgctl/internal/config"
)

const firstReplyHint = 10 * time.Second

// workerPool keeps long-lived processes, one for each message in hand.
type workerPool struct {
	*launcher
	protocol protocol
	proven   atomic.Bool // some process has read a record
	busy     atomic.Int32
	reapers  sync.WaitGroup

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
	pool.busy.Add(1)
	defer pool.busy.Add(-1)
	if r.Series.Continues() {
		if result, err := pool.attempt(ctx, r.Series.takeTurn(), r, nil, false); !result.ended {
			return result, err
		}
	}
	record, err := pool.protocol.encode(nil, r)
	if err != nil {
		return failure(Fail, refusedClass, "write the record: %v", err), nil
	}
	for {
		w := pool.takeFor(r)
		fresh := w == nil
		if fresh {
			var result Result
			r.NewProcess = true
			if w, result, err = pool.spawn(ctx); w == nil {
				return result, err
			}
		} else if len(w.deferred) > 0 && !r.mayJoinBatch() {
			if pool.flush(ctx, w); ctx.Err() != nil {
				return Result{Verdict: NotStarted}, nil
			}
			continue
		}
		if result, err := pool.attempt(ctx, w, r, record, fresh); !result.ended {
			return result, err
		}
	}
}

// attempt sends a process the record of a request, unless that was sent ahead, and judges what comes of it.
// fresh is set if the process was started for this request.
func (pool *workerPool) attempt(ctx context.Context, w *workerProcess, r *Request, record []byte, fresh bool) (Result, error) {
	endedBefore := Result{Verdict: NotStarted, ended: true}
	if len(w.deferred) == 0 {
		w.batchTimeout = 0
	}
	w.batchTimeout = max(w.batchTimeout, cmp.Or(r.Timeout, config.MaxDelay))
	w.series = r.Series
	result, err := pool.ask(ctx, w, record, r.ID)
	if w.series = nil; err != nil || result.last || result.goodbye != "" {
		r.Series.withdraw()
	}
	if ctx.Err() != nil && w.interruptedBy == nil { // it may yet answer the rest of the series before it is killed
		w.interruptedBy = ctx.Err()
		w.unblock(w.interrupt(pool.protocol.interruptSignal()))
	}
	interrupted := w.interruptedBy != nil
	if errors.Is(err, errLate) {
		result = Result{Verdict: NotStarted}
		pool.release(ctx, w, result)
		return result, nil
	}
	if err == nil {
		inBatch := !r.Series.Continues() && pool.release(ctx, w, result)
		switch {
		case result.goodbye != "" && (ctx.Err() != nil || pool.opts.Bridge.Stop.hasBegun()):
			return Result{Verdict: NotStarted}, nil
		case result.goodbye != "" && fresh:
			return failure(Unavailable, diedClass, "the application stopped its worker before it read a record"), nil
		case result.goodbye != "":
			return endedBefore, nil
		case result.Verdict == Ack || result.Verdict == Deferred:
			pool.missing.succeeded()
		case inBatch && result.Error.Class == diedClass:
			return runAlone(result.Error.Message), nil
		case interrupted: // only a success still counts, since SIGTERM may be what made it fail
			return Result{Verdict: NotStarted}, ctx.Err()
		}
		return result, nil
	}

	started, inBatch := pool.bury(ctx, w, err)
	switch {
	case started && inBatch && !errors.Is(ctx.Err(), context.Canceled):
		return runAlone("PHP ended while a batch ran: " + w.ending()), nil
	case ctx.Err() != nil && !started && inBatch: // it was still at work on the batch
		return Result{Verdict: NotStarted}, nil
	case ctx.Err() != nil:
		return Result{}, ctx.Err()
	case errors.As(err, new(badReply)) && !interrupted:
		return failure(Retry, diedClass, "%v", err), nil
	case w.wasSentAhead: // the record may only have been in its buffer, so it runs again by itself
		return endedBefore, nil
	case w.couldNotStart() && !pool.protocol.greets():
		return pool.judgeMissingProgram(r, w.process)
	case started:
		pool.proven.Store(true)
		return w.result(Retry, diedClass, "the worker ended without a reply on file descriptor 3: "+w.ending()), nil
	case fresh:
		return pool.endedEarly(w)
	}
	return endedBefore, nil // it ended between records, which is no attempt
}

// badReply is a line that answers no record.
type badReply struct{ error }

// ask sends a record, if there is one, and reads a line. The process must then be released or, after an error, buried.
func (pool *workerPool) ask(ctx context.Context, w *workerProcess, record []byte, id string) (Result, error) {
	if !pool.proven.Load() { // the usual first mistake is a reply written to stdout
		defer time.AfterFunc(firstReplyHint, func() {
			pool.opts.Log.Warn("no reply from the worker yet: it must write one line for each record to file descriptor 3, and flush it")
		}).Stop()
	}
	line, err := w.exchange(ctx, record, pool.protocol.interruptSignal())
	if errors.Is(err, errReplyTooLong) {
		return Result{}, badReply{err}
	} else if err != nil {
		return Result{}, err
	}
	pool.proven.Store(true)
	w.answered, w.answeredAt = id, time.Now()
	result, err := pool.protocol.decode(line, id)
	if err != nil {
		return Result{}, badReply{err}
	}
	w.track(&result)
	w.prefetch = cmp.Or(result.Prefetch, w.prefetch)
	result.Prefetch = w.prefetch
	return result, nil
}

// release makes a process that has answered idle, or ends it. It reports whether that left a batch unfinished.
func (pool *workerPool) release(ctx context.Context, w *workerProcess, result Result) (inBatch bool) {
	switch {
	case result.goodbye != "":
		pool.restarted(result.goodbye)
		w.retire()
	case ctx.Err() != nil || w.interruptedBy != nil:
		_, inBatch = pool.bury(ctx, w, nil)
	case result.last:
		if len(w.deferred) > 0 {
			_, _ = pool.ask(ctx, w, flushRecord, "") // or it flushes them as it stops
		}
		reason := byUnfitness
		if result.Error.Class == diedClass {
			reason = byDeath
		}
		pool.restarted(reason)
		w.retire()
	default:
		pool.put(w)
		return false
	}
	return w.giveUpBatch(ctx, "PHP ended with its batch in hand") || inBatch
}

// bury ends a process that has failed to answer. It reports whether the process
// had begun on its latest record, and whether it had deferred messages.
func (pool *workerPool) bury(ctx context.Context, w *workerProcess, cause error) (started, inBatch bool) {
	if started = w.abandon(); started {
		pool.endSessions(w.process)
	}
	switch interruption := cmp.Or(w.interruptedBy, ctx.Err()); {
	case errors.Is(interruption, context.DeadlineExceeded):
		pool.restarted(byTimeout)
	case interruption != nil:
	case errors.As(cause, new(badReply)):
		pool.restarted(byUnfitness)
	case w.status() == 0 && !started:
		pool.restarted(byItself)
	case pool.proven.Load() || started:
		pool.restarted(byDeath, "ending", w.cmd.ProcessState.String())
	}
	return started, w.giveUpBatch(ctx, "PHP ended with its batch in hand")
}

// reap cleans up after an idle process as soon as it has ended. A process that is at work is left to its slot.
func (pool *workerPool) reap(w *workerProcess) {
	if pool.takeIf(func(idle *workerProcess) bool { return idle == w }) == nil {
		return
	}
	ctx := context.Background()
	w.recordAt, w.wasSentAhead = w.sent, false
	if result, err := pool.ask(ctx, w, nil, ""); err == nil && result.goodbye != "" {
		pool.release(ctx, w, result)
	} else {
		pool.bury(ctx, w, err)
	}
}

// spawn returns a new process that is ready for a record. If there is none, it returns the result and the error for Handle to return.
func (pool *workerPool) spawn(ctx context.Context) (*workerProcess, Result, error) {
	w, err := startWorker(pool.launcher, pool.protocol)
	if err != nil {
		result, err := pool.startFailure(err)
		return nil, result, err
	}
	pool.reapers.Go(func() {
		<-w.exited
		pool.reap(w)
	})
	if !pool.protocol.greets() {
		return w, Result{}, nil
	}
	hello, err := w.exchange(ctx, nil, syscall.SIGTERM)
	if err == nil && ctx.Err() == nil {
		if err = pool.protocol.checkHello(hello, w); errors.Is(err, errReplaced) {
			w.retire()
			return nil, Result{Verdict: NotStarted}, nil
		} else if err != nil {
			w.retire()
			return nil, Result{}, err
		}
		pool.proven.Store(true)
		w.answeredAt = time.Now()
		return w, Result{}, nil
	}
	if w.abandon(); ctx.Err() != nil {
		return nil, failure(Unavailable, diedClass, "the application did not finish starting in time"), nil
	}
	result, err := pool.endedEarly(w)
	return nil, result, err
}

// endedEarly judges a process that ended before it read a record. If the command has worked before, that is
// an outage, as during a deploy. So is an end by a signal or with status 69. Otherwise the command is wrong.
func (pool *workerPool) endedEarly(w *workerProcess) (Result, error) {
	if pool.proven.Load() || w.status() == statusUnavailable || w.status() < 0 {
		return w.result(Unavailable, diedClass, "the worker ended before it read a record: "+w.ending()), nil
	}
	return Result{}, pool.cannotStart("it ended before it read a record: %s", w.ending())
}
