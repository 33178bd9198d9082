package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"msgctl/internal/envelope"
	"msgctl/internal/transport"
)

// stopGrace is how long a stopping worker has to remove the rows that it has just sent.
const stopGrace = 2 * time.Second

var duePage = transport.Limit{Count: 1000, Bytes: 8 << 20}

// SendBack sends waiting messages to the broker as they come due, until ctx ends. It claims none: a row is
// locked while it is sent, and removed once the broker has it, so any number of workers may do this at once.
func (t *Transport) SendBack(ctx context.Context, wake func(), report func(error)) {
	writing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, cancel) })()
	// After a fault the next look starts behind the page, so that a full queue holds up no other.
	var after *transport.Message
	for ctx.Err() == nil {
		page, err := t.Waiting.Queue.Due(ctx, after, duePage)
		idle, fromStart := err == nil && after == nil && len(page) == 0, after == nil
		if wasIdle := t.Waiting.idle.Swap(idle); idle && !wasIdle {
			wake()
		}
		after = nil
		if len(page) > 0 {
			after, err = page[len(page)-1], t.sendPage(writing, page, report)
			wake()
		}
		if err != nil && ctx.Err() == nil {
			report(err)
		}
		if err != nil || fromStart && len(page) == 0 {
			// Rows come due at whole seconds.
			Sleep(ctx, time.Until(time.Now().Truncate(time.Second).Add(time.Second+20*time.Millisecond)))
		}
	}
}

func (t *Transport) sendPage(ctx context.Context, page []*transport.Message, report func(error)) (err error) {
	byQueue := map[string][]*transport.Settlement{}
	for _, row := range page {
		m, hints, unreadable := envelope.FromWaiting(row.Encoded)
		if row.Oversized() {
			m, hints, unreadable = row.Encoded, nil, envelope.CheckSize(row.Size)
		}
		back := &transport.Settlement{Message: row, To: t.Driver, Next: transport.Outgoing{Encoded: m, Hints: hints}}
		if unreadable != nil {
			err = errors.Join(err, t.setAside(ctx, back, unreadable, report))
		} else {
			byQueue[hints.Queue] = append(byQueue[hints.Queue], back)
		}
	}
	for _, rows := range byQueue {
		for i, result := range transport.Settle(ctx, t.Waiting.Queue, rows) {
			if result.Status == transport.Refused && result.ByTarget() {
				result.Err = t.setAside(ctx, rows[i], result.Err, report)
			}
			err = cmp.Or(err, result.Err)
		}
	}
	return err
}

func (t *Transport) setAside(ctx context.Context, row *transport.Settlement, cause error, report func(error)) error {
	move := transport.Move{From: row.Message, Outgoing: row.Next}
	reason := fmt.Errorf("it could not be sent back when it was due: %w", cause)
	if move.Hints != nil {
		move.Encoded = move.WithHints(move.Hints)
	}
	move.Encoded = envelope.SetAside(move.Encoded, "", envelope.Origin{Transport: t.Waiting.Transport}, reason.Error(), time.Now())
	_, err := t.Waiting.Queue.Move(ctx, t.Waiting.Aside, []transport.Move{move})
	if errors.Is(err, transport.ErrUnstorable) {
		move.Encoded = envelope.AsideInASCII(move.Encoded)
		_, err = t.Waiting.Queue.Move(ctx, t.Waiting.Aside, []transport.Move{move})
	}
	if err == nil {
		report(fmt.Errorf("message %s was set aside, as %w", move.From.ID, reason))
	}
	return err
}
