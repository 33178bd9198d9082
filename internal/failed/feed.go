package failed

import (
	"context"
	"slices"
	"sync"
	"time"

	"msgctl/internal/browse"
	"msgctl/internal/transport"
)

const (
	// MaxFeed is the most messages that a Feed hands out at once.
	MaxFeed = 500
	// feedTime is about how much work it hands out at once.
	feedTime = 50 * time.Millisecond
)

// Feed is a failure transport that hands out only a cursor's messages, once
// each. A worker that consumes it is failed:retry --handle.
type Feed struct {
	transport.Receiver

	mu      sync.Mutex // a worker claims and settles at the same time
	cursor  *browse.Cursor
	report  *Report
	waiting []*browse.Entry
	offered map[*transport.Message]*browse.Entry
	size    int       // of the last batch
	fedAt   time.Time // when that was claimed
}

// NewFeed returns a feed that notes in report what becomes of its messages.
func NewFeed(report *Report) *Feed {
	return &Feed{report: report, offered: map[*transport.Message]*browse.Entry{}}
}

// Start gives the feed its messages. It must come before any other call.
func (f *Feed) Start(c *browse.Cursor) { f.Receiver, f.cursor = c.Queues[0], c }

// next returns the first message that can be handled, or nil at the end.
func (f *Feed) next(ctx context.Context) (*browse.Entry, error) {
	for ; ; f.waiting = f.waiting[1:] {
		if len(f.waiting) == 0 {
			var err error
			f.waiting, err = f.cursor.Next(ctx)
			if len(f.waiting) == 0 {
				return nil, err
			}
		}
		e := f.waiting[0]
		obstacle := f.obstacleOf(e)
		if obstacle == "" {
			return e, nil
		}
		f.report.Stay(e, obstacle)
	}
}

func (f *Feed) obstacleOf(e *browse.Entry) string {
	switch {
	case e.Claimed:
		return heldReason
	case e.Envelope == nil && !f.cursor.Transport.Opaque:
		return "it cannot be decoded: mend the row, or remove it"
	case e.SetAside:
		return "it was set aside: retry it without --handle"
	default:
		return ""
	}
}

// Rehearse reports the messages that would be handed out, and claims none.
func (f *Feed) Rehearse(ctx context.Context) error {
	for ; ; f.waiting = f.waiting[1:] {
		e, err := f.next(ctx)
		if e == nil {
			return err
		}
		f.report.written([]*browse.Entry{e}, nil)
	}
}

// Claim implements transport.Receiver. The feed sizes its batches itself, because it could not hand out again what the worker gives back.
func (f *Feed) Claim(ctx context.Context, limit transport.Limit) (batch transport.Batch, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.fedAt) < feedTime {
		f.size *= 2
	} else {
		f.size /= 2
	}
	f.size = max(min(f.size, limit.Count), 1)
	for len(batch.Messages) == 0 && err == nil {
		var first *browse.Entry
		first, err = f.next(ctx)
		if first == nil {
			break
		}
		batch.Messages, err = f.claim(ctx)
	}
	f.fedAt = time.Now()
	return batch, err
}

// claim takes the first of the waiting messages, and some that follow it. After an error, the next call tries the same ones.
func (f *Feed) claim(ctx context.Context) (claimed []*transport.Message, err error) {
	var messages []*transport.Message
	for _, e := range f.waiting[:min(f.size, len(f.waiting))] {
		if f.obstacleOf(e) != "" {
			break
		}
		messages = append(messages, e.Message)
	}
	lost, err := f.Refresh(ctx, messages)
	if err != nil {
		return nil, err
	}
	for _, e := range f.waiting[:len(messages)] {
		if slices.Contains(lost, e.Message) {
			f.report.Stay(e, changedReason)
			continue
		}
		f.offered[e.Message] = e
		claimed = append(claimed, e.Message)
	}
	f.waiting = f.waiting[len(messages):]
	return claimed, nil
}

// Settled notes what the worker made of a message.
func (f *Feed) Settled(m *transport.Message, done bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	e := f.offered[m]
	if done {
		f.report.written([]*browse.Entry{e}, nil)
	} else {
		f.report.Stay(e, "still failing: see msgctl failed:show")
	}
	delete(f.offered, m)
}
