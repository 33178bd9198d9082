package bridge

import (
	"cmp"
	"context"
	"errors"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/handler"
	"msgctl/internal/handler/process"
)

// noSignal is what PHP gets when its message's time is up. Symfony survives SIGTERM, but the signal
// ends a handler's sleep() and its child processes. The handler would then return as if it had succeeded.
const noSignal = 0

type state int

const (
	fit          state = iota
	leaving            // it takes no further message
	disconnected       // the same, because it has lost a database
	gone
)

// child is one PHP process.
type child struct {
	*process.Peer
	handler  *Handler
	state    state
	asked    bool // it has been sent a message
	answered bool // it has answered one

	deferred     map[int]chan<- handler.Result // by the number that PHP gave each message
	batchTimeout time.Duration                 // the longest time-out of those messages
}

func (c *child) hasBatch() bool { return len(c.deferred) > 0 }

// mayJoinBatch is false behind an inbox, whose transaction spans one message, and for a suspect.
func mayJoinBatch(r *handler.Request) bool { return r.Entry.Inbox == nil && r.Suspicion.IsZero() }

// handle gives no verdict if the process ended before it read the record, which is no attempt.
func (c *child) handle(ctx context.Context, r *handler.Request, record []byte) handler.Result {
	if !mayJoinBatch(r) {
		c.flush(ctx)
	}
	if c.state != fit {
		return handler.Result{}
	}
	return c.attempt(ctx, r, record)
}

func (c *child) attempt(ctx context.Context, r *handler.Request, record []byte) handler.Result {
	ctx, cancel := r.Begin(ctx)
	defer cancel()
	if !c.hasBatch() {
		c.batchTimeout = 0
	}
	c.batchTimeout = max(c.batchTimeout, cmp.Or(r.Timeout, config.MaxDelay))
	c.asked = true
	answer, inTime, err := c.ask(ctx, record, r)
	hadCompany := c.hasBatch()
	var result handler.Result
	if err != nil {
		result = c.judgeSilence(ctx, err, len(record))
	} else {
		result = c.judgeAnswer(ctx, answer, inTime)
	}
	if hadCompany && (result.Verdict == handler.Died || result.Verdict == handler.TimedOut) {
		return handler.Suspected("PHP ended while a batch ran: " + cmp.Or(result.Error.Message, "its time was up"))
	}
	return result
}

func (c *child) judgeAnswer(ctx context.Context, answer reply, inTime bool) handler.Result {
	c.answered = c.answered || answer.goodbye == ""
	if answer.Verdict == handler.Deferred {
		later := make(chan handler.Result, 1)
		c.deferred[answer.number], answer.Later = later, later
	}
	if inTime {
		return answer.Result
	}
	c.abandonLate(ctx)
	if answer.Verdict == "" || answer.Verdict == handler.Ack || answer.Verdict == handler.Deferred {
		return answer.Result
	}
	return handler.Interrupted(ctx)
}

// judgeSilence abandons a process that has not answered a record of so many bytes.
func (c *child) judgeSilence(ctx context.Context, cause error, size int) (result handler.Result) {
	c.state = gone
	unread := c.Abandon()
	switch {
	case unread < size || errors.Is(cause, process.ErrBadReply) || ctx.Err() != nil && !c.hasBatch():
		c.answered = true
		result = c.JudgeSilence(ctx, cause)
	case ctx.Err() != nil: // it was still at work on its batch
		c.NoteInterruption(ctx)
		result.Verdict = handler.NotStarted
	default:
		c.NoteExit()
	}
	c.giveUpBatch(ctx)
	return result
}

// abandonLate is for a process that has answered after it was interrupted.
func (c *child) abandonLate(ctx context.Context) {
	c.state = gone
	c.Abandon()
	c.EndSessions()
	c.NoteInterruption(ctx)
	c.giveUpBatch(ctx)
}

// ask sends a record and reads a line. r is nil for a flush. After an error, or if the answer was not in time, the process is abandoned.
func (c *child) ask(ctx context.Context, record []byte, r *handler.Request) (answer reply, inTime bool, err error) {
	spare := c.InterruptWhen(ctx, noSignal)
	c.Send(record)
	line, err := c.ReadLine()
	inTime = spare()
	if err == nil {
		answer, err = c.hear(line, r)
	}
	return answer, inTime, err
}

// hear takes in a line, which may also settle messages that were deferred, or say that the process is leaving.
func (c *child) hear(line []byte, r *handler.Request) (reply, error) {
	answer, err := c.handler.decode(line, r)
	if err != nil {
		return reply{}, err
	}
	for _, earlier := range answer.earlier {
		if later := c.deferred[earlier.number]; later != nil {
			later <- earlier.Result
			delete(c.deferred, earlier.number)
		}
	}
	for _, name := range answer.writable {
		c.handler.writable.Store(name, true)
	}
	if reason := answer.reasonToLeave(); reason != "" && c.state == fit {
		c.handler.launcher.NoteRestart(reason)
		c.state = leaving
		if answer.disconnected {
			c.state = disconnected
		}
	}
	return answer, nil
}

var flushRecord = []byte(`{"id":"","flush":true}` + "\n")

// flush has the process finish its batches, if it has any.
func (c *child) flush(ctx context.Context) {
	if !c.hasBatch() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, c.batchTimeout)
	defer cancel()
	_, inTime, err := c.ask(ctx, flushRecord, nil)
	if err != nil {
		c.judgeSilence(ctx, err, len(flushRecord))
	} else if !inTime {
		c.abandonLate(ctx)
	}
}

// giveUpBatch gives a result to each message that the process still had deferred when it ended.
func (c *child) giveUpBatch(ctx context.Context) {
	result := handler.Suspected("PHP ended with its batch in hand")
	if errors.Is(ctx.Err(), context.Canceled) { // we have interrupted it
		result = handler.Result{Verdict: handler.NotStarted}
	}
	for _, later := range c.deferred {
		later <- result
	}
	clear(c.deferred)
}

// End implements process.Starter.
func (h *Handler) End(c *child) error {
	unasked := c.state == fit && c.HasExited()
	c.flush(h.launcher.Abort)
	if c.state != gone {
		if !unasked && c.state == fit { // its goodbye is then no news
			c.state = leaving
		}
		c.Retire(func(line []byte) { _, _ = c.hear(line, nil) })
		c.giveUpBatch(h.launcher.Abort)
	}
	if c.state == fit {
		c.NoteExit()
	}
	if c.asked && !c.answered {
		return errors.New("the application stopped its worker before it read a record")
	}
	return nil
}
