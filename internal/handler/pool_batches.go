package handler

import (
	"context"
	"errors"
)

var flushRecord = []byte(`{"id":"","flush":true}` + "\n")

// runAlone is the result for a message whose batch did not finish. Any of the batch's messages may be
// the cause, so none of them loses an attempt. BrokeOff keeps each of them out of batches from then on.
func runAlone(cause string) Result {
	result := failure(Unavailable, diedClass, "it will run outside a batch, because %s", cause)
	result.BrokeOff = true
	return result
}

// mayJoinBatch is false behind an inbox, whose transaction spans one message.
func (r *Request) mayJoinBatch() bool { return r.Entry.Inbox == nil && !r.BrokeOffBefore }

// track passes on the results that a reply has for earlier deferred messages. If the reply defers its own message, track notes that too.
func (w *workerProcess) track(result *Result) {
	for number, earlier := range result.earlier {
		if later := w.deferred[number]; later != nil {
			later <- earlier
			delete(w.deferred, number)
		}
	}
	if result.Verdict == Deferred {
		later := make(chan Result, 1)
		w.deferred[result.number], result.Later = later, later
	}
}

// giveUpBatch gives a result to each message that a process still had deferred when it ended. It reports whether there were any.
func (w *workerProcess) giveUpBatch(ctx context.Context, cause string) bool {
	result, had := runAlone(cause), len(w.deferred) > 0
	if errors.Is(ctx.Err(), context.Canceled) { // we have interrupted it
		result = Result{Verdict: NotStarted}
	}
	for _, later := range w.deferred {
		later <- result
	}
	clear(w.deferred)
	return had
}

// Flush implements Batcher. It takes the processes in turn, since it has only one slot.
func (pool *workerPool) Flush(ctx context.Context) {
	for range pool.opts.Slots {
		w := pool.takeIf(func(w *workerProcess) bool { return len(w.deferred) > 0 })
		if w == nil {
			return
		}
		limited, cancel := context.WithTimeout(ctx, w.batchTimeout)
		pool.flush(limited, w)
		cancel()
	}
}

// flush has a process finish its batches. It is then idle again, or has ended.
func (pool *workerPool) flush(ctx context.Context, w *workerProcess) {
	pool.busy.Add(1)
	defer pool.busy.Add(-1)
	if result, err := pool.ask(ctx, w, flushRecord, ""); err != nil {
		pool.bury(ctx, w, err)
	} else {
		pool.release(ctx, w, result)
	}
}
