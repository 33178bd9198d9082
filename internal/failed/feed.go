package failed

import (
	"context"
	"sync"

	"msgctl/internal/browse"
	"msgctl/internal/transport"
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
		switch e := f.waiting[0]; {
		case e.Claimed:
			f.report.Stay(e, heldReason)
		case e.Envelope == nil && !f.cursor.Transport.Opaque:
			f.report.Stay(e, "it cannot be decoded: mend the row, or remove it")
		case e.SetAside:
			f.report.Stay(e, "it was set aside: retry it without --handle")
		default:
			return e, nil
		}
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

// Claim implements transport.Receiver, one message at a time.
func (f *Feed) Claim(ctx context.Context, _ transport.Limit) (transport.Batch, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for {
		e, err := f.next(ctx)
		if e == nil {
			return transport.Batch{}, err
		}
		messages := []*transport.Message{e.Message}
		lost, err := f.Refresh(ctx, messages)
		if err != nil { // the next call tries the same message
			return transport.Batch{}, err
		}
		f.waiting = f.waiting[1:]
		if len(lost) == 0 {
			f.offered[e.Message] = e
			return transport.Batch{Messages: messages}, nil
		}
		f.report.Stay(e, changedReason)
	}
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
