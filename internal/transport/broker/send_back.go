package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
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
		if after = nil; len(page) > 0 {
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
	byQueue := map[string][]transport.Move{}
	for _, row := range page {
		m, hints, unreadable := envelope.FromWaiting(row.Encoded)
		if row.Oversized() {
			m, hints, unreadable = row.Encoded, nil, envelope.CheckSize(row.Size)
		}
		move := transport.Move{From: row, Outgoing: transport.Outgoing{Encoded: m, Hints: hints}}
		if unreadable != nil {
			err = errors.Join(err, t.setAside(ctx, move, unreadable, report))
		} else {
			byQueue[hints.Queue] = append(byQueue[hints.Queue], move)
		}
	}
	for _, moves := range byQueue {
		err = errors.Join(err, t.sendRows(ctx, moves, report))
	}
	return err
}

// sendRows halves what the broker refuses, until the message that is the cause stands alone.
func (t *Transport) sendRows(ctx context.Context, moves []transport.Move, report func(error)) error {
	_, err := t.Waiting.Queue.Move(ctx, t.Wire, moves)
	if _, byBroker := errors.AsType[*transport.TargetError](err); !byBroker {
		return err
	}
	sent := slices.DeleteFunc(slices.Clone(moves), func(move transport.Move) bool { return !move.From.Sent })
	unsent := slices.DeleteFunc(slices.Clone(moves), func(move transport.Move) bool { return move.From.Sent })
	if len(sent) > 0 { // they only have to be removed
		if _, err := t.Waiting.Queue.Move(ctx, t.Wire, sent); err != nil {
			return err
		}
	}
	switch half := len(unsent) / 2; {
	case !errors.Is(err, transport.ErrRefused) || len(unsent) == 0:
		return err
	case half == 0 && len(moves) == 1:
		return t.setAside(ctx, unsent[0], err, report)
	case half == 0:
		return t.sendRows(ctx, unsent, report)
	default:
		return errors.Join(t.sendRows(ctx, unsent[:half], report), t.sendRows(ctx, unsent[half:], report))
	}
}

func (t *Transport) setAside(ctx context.Context, move transport.Move, cause error, report func(error)) error {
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
