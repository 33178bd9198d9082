package worker

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"msgctl/internal/handler"
	"msgctl/internal/handler/process"
)

const (
	// maxBatchBytes is how much of its records ends a batch early. It keeps down the copies of large messages.
	maxBatchBytes = 256 << 10
	// pipeRoom is how much any pipe takes without a reader.
	pipeRoom = 4 << 10
	// repeatPause is how long a process must stay silent before it is given the same id that it has just
	// answered. Otherwise a second reply to the earlier attempt would pass for the reply to the new attempt.
	repeatPause = 500 * time.Millisecond
	// firstReplyHint is when the log names the usual first mistake, which is a reply written to stdout.
	firstReplyHint = 10 * time.Second
)

// BatchSize implements handler.Batcher.
func (h *Handler) BatchSize() int { return 1 + int(h.prefetch.Load()) }

// Handle implements handler.Handler.
func (h *Handler) Handle(ctx context.Context, r *handler.Request) (result handler.Result) {
	h.HandleBatch(ctx, []*handler.Request{r}, func(results []handler.Result) { result = results[0] })
	return result
}

// HandleBatch implements handler.Batcher. It sends one process as many of the records as that process takes.
func (h *Handler) HandleBatch(ctx context.Context, requests []*handler.Request, done func([]handler.Result)) {
	b := &batch{Handler: h, requests: requests, done: done}
	for b.answered == 0 {
		c, err := h.takeFor(requests[0])
		if err != nil {
			b.add(h.launcher.Unstarted(err))
			break
		}
		b.run(ctx, c)
		h.giveBack(c)
	}
	notStarted := []handler.Result{{Verdict: handler.NotStarted}}
	done(append(b.results, slices.Repeat(notStarted, len(requests)-b.answered)...))
}

// takeFor returns a process that can be trusted with a record.
func (h *Handler) takeFor(r *handler.Request) (*child, error) {
	for {
		c, err := h.Take()
		if err != nil {
			return nil, err
		}
		if c.answered == r.ID {
			time.Sleep(time.Until(c.answeredAt.Add(repeatPause)))
		}
		if !c.hasRead || !c.HasWritten() {
			return c, nil
		}
		h.launcher.NoteRestart(process.ByUnfitness, "error", "it wrote a line which answers no record: it must write one line for each record")
		h.Drop(c)
	}
}

// batch is requests that one process answers in order. Usually there is one.
type batch struct {
	*Handler
	requests []*handler.Request
	done     func([]handler.Result)
	records  []byte           // that are yet to be sent
	ends     []int            // for each record that is sent, how many bytes there are from its start to the end of all
	answered int              // how many requests have a result
	results  []handler.Result // that done has yet to get
}

func (b *batch) add(result handler.Result) {
	b.answered++
	b.results = append(b.results, result)
}

// run gives no result at all if the process ended before it read the first record, which is no attempt.
func (b *batch) run(ctx context.Context, c *child) {
	if err := b.encode(c); err != nil {
		b.add(process.Unwritable(err))
		return
	}
	if !b.proven.Load() {
		hint := time.AfterFunc(firstReplyHint, func() {
			b.launcher.Log.Warn("no reply from the worker yet: it must write one line for each record to file descriptor 3, and flush it")
		})
		defer hint.Stop()
	}
	if !c.hasRead {
		b.awaitFirstRead(c)
	}
	for b.answered < len(b.ends) && !c.gone {
		if len(b.results) > 0 && !c.HasLine() { // so that they do not wait for a slow message
			b.done(b.results)
			b.results = nil
		}
		b.awaitReply(ctx, c)
	}
}

func (b *batch) encode(c *child) error {
	b.records, b.ends = nil, nil
	for _, r := range b.requests[:min(len(b.requests), 1+c.prefetch)] {
		longer, err := appendRecord(b.records, r)
		if err != nil && len(b.records) == 0 {
			return err
		}
		if err != nil || len(b.records) > maxBatchBytes {
			break
		}
		b.ends = append(b.ends, -len(b.records))
		b.records = longer
	}
	for i := range b.ends {
		b.ends[i] += len(b.records)
	}
	return nil
}

// awaitFirstRead sends a new process the start of a record, and waits until the process has booted
// far enough to read it. No clock of the message runs meanwhile. A process that never reads is abandoned.
func (b *batch) awaitFirstRead(c *child) {
	sent := min(len(b.records), pipeRoom)
	c.Send(b.records[:sent])
	b.records = b.records[sent:]
	for deadline := time.Now().Add(process.BootPatience); ; time.Sleep(time.Millisecond) {
		exited := c.HasExited()
		switch {
		case c.Unread() < sent || c.HasWritten():
			c.hasRead = true
			b.proven.Store(true)
			return
		case exited:
			c.bootErr = c.ExplainEarlyEnd(b.proven.Load())
		case time.Now().After(deadline):
			c.bootErr = process.ErrSlowBoot
		case b.launcher.Taking.Err() == nil:
			continue
		}
		c.abandon()
		b.add(b.launcher.Unstarted(c.bootErr))
		return
	}
}

func (b *batch) send(c *child) {
	switch {
	case len(b.records) == 0:
	case len(b.ends) > 1:
		c.SendInBackground(b.records)
	default:
		c.Send(b.records)
	}
	b.records = nil
}

// awaitReply times the next request, which the process begins as soon as it has answered the one before.
func (b *batch) awaitReply(ctx context.Context, c *child) {
	ctx, cancel := b.requests[b.answered].Begin(ctx)
	defer cancel()
	spare := c.InterruptWhen(ctx, syscall.SIGTERM)
	b.send(c)
	result, err := b.readReply(c)
	inTime := spare()
	switch {
	case err != nil:
		b.judgeSilence(ctx, c, err)
	case inTime:
		b.add(result)
	default:
		b.judgeLateReplies(ctx, c, result)
	}
}

func (b *batch) readReply(c *child) (handler.Result, error) {
	line, err := c.ReadLine()
	if err != nil {
		return handler.Result{}, err
	}
	c.answered, c.answeredAt = b.requests[b.answered].ID, time.Now()
	result, prefetch, err := decode(line, c.answered)
	if prefetch > 0 {
		c.prefetch = prefetch
		b.prefetch.Store(int64(prefetch))
	}
	if result.Verdict == handler.Ack {
		b.launcher.NoteSuccess()
	}
	return result, err
}

// judgeLateReplies is for a process that answers after it was interrupted. Only its
// successes still count, since SIGTERM may be what made a message fail.
func (b *batch) judgeLateReplies(ctx context.Context, c *child, first handler.Result) {
	if first.Verdict != handler.Ack {
		first = handler.Interrupted(ctx)
	}
	b.add(first)
	for b.answered < len(b.ends) {
		result, err := b.readReply(c)
		if err != nil {
			break
		}
		if result.Verdict != handler.Ack {
			result = handler.Result{Verdict: handler.NotStarted}
		}
		b.add(result)
	}
	c.abandon()
	c.EndSessions()
	c.NoteInterruption(ctx)
}

func (b *batch) judgeSilence(ctx context.Context, c *child, cause error) {
	r := b.requests[b.answered]
	unread := c.abandon()
	if unread >= b.ends[b.answered] && ctx.Err() == nil && !errors.Is(cause, process.ErrBadReply) {
		c.NoteExit() // between two records
		return
	}
	result := c.JudgeSilence(ctx, cause)
	switch {
	case result.Verdict != handler.Died:
		b.add(result)
	case len(b.ends) > 1: // the record may only have been in its buffer
		b.add(handler.Suspected(result.Error.Message))
	case c.LackedProgram():
		b.add(c.JudgeMissingProgram(r))
	default:
		b.add(result)
	}
}
