// Package broker holds what all brokers have in common: with no transaction to
// span two writes, each writes first and removes second.
package broker

import (
	"context"
	"errors"
	"slices"
	"time"

	"msgctl/internal/transport"
)

// Patience bounds one call to a broker, so that a silent connection is noticed.
const Patience = 10 * time.Second

// Wire is what a kind of broker implements. It connects on first use, and again after a fault.
// Its Release returns errors.ErrUnsupported where giving a message back in place could get it dropped.
type Wire interface {
	transport.Sender
	transport.Holder
	Backlog(ctx context.Context) (transport.Backlog, error)
	// Setup creates what is missing.
	Setup(ctx context.Context) error
	// Watch calls wake when there may be a new message, until ctx ends. It comes
	// with a worker, whose faults the other methods report.
	Watch(ctx context.Context, wake func())
	// Close gives back what is still held.
	Close()
}

// Enlisted is a Wire that tells a dead worker's claims by their silence.
type Enlisted interface {
	// Enlist comes before the first Claim.
	Enlist(transport.Member)
}

// Transport completes a Wire to a transport.Transport.
type Transport struct {
	Wire
	// Waiting is nil if the broker itself keeps delayed messages safely.
	Waiting *Waiting
}

// CheckReceive implements transport.Holder.
func (t *Transport) CheckReceive(ctx context.Context) error {
	if err := t.Wire.CheckReceive(ctx); err != nil || t.Waiting == nil {
		return err
	}
	if err := t.Waiting.Queue.CheckReceive(ctx); !errors.Is(err, transport.ErrUnreachable) {
		return err
	}
	return nil
}

// Claim implements transport.Holder. A message whose redeliveries the broker is counting is
// replaced by a copy, which starts that count again. The copy goes to the back of the queue.
func (t *Transport) Claim(ctx context.Context, limit transport.Limit) (transport.Batch, error) {
	sendingBack := t.Waiting != nil && !t.Waiting.idle.Load() // read first, as what it sends may arrive after the claim
	batch, err := t.Wire.Claim(ctx, limit)
	batch.Unsure = batch.Unsure || sendingBack
	if counted := slices.DeleteFunc(slices.Clone(batch.Messages), func(m *transport.Message) bool { return !m.NearLimit }); len(counted) > 0 {
		_, _ = t.Release(ctx, counted, 0) // one that cannot be copied is handled as it is
		batch.Messages = slices.DeleteFunc(batch.Messages, func(m *transport.Message) bool { return m.Sent })
		batch.Unsure, batch.NextDue = true, time.Millisecond
	}
	return batch, err
}

// Release implements transport.Holder.
func (t *Transport) Release(ctx context.Context, messages []*transport.Message, delay time.Duration) ([]*transport.Message, error) {
	lost, err := t.Wire.Release(ctx, messages, delay)
	if !errors.Is(err, errors.ErrUnsupported) {
		return lost, err
	}
	moves := make([]transport.Move, len(messages))
	for i, m := range messages {
		moves[i] = transport.Move{From: m, Outgoing: transport.Outgoing{Encoded: m.Encoded, Delay: delay, Hints: m.Hints}}
	}
	lost, err = t.move(ctx, moves, func(ctx context.Context, copies []transport.Outgoing) error {
		return t.sendOrWait(ctx, copies, func(error) bool { return true })
	})
	if failure, ok := errors.AsType[*transport.TargetError](err); ok { // it has no target but this transport
		err = failure.Err
	}
	return lost, err
}

// Move implements transport.Receiver.
func (t *Transport) Move(ctx context.Context, to transport.Sender, moves []transport.Move) ([]*transport.Message, error) {
	if to != transport.Sender(t) {
		return t.move(ctx, moves, to.Send)
	}
	// Only this transport's consumers can make room in it, so they must not wait for room.
	return t.move(ctx, moves, func(ctx context.Context, retries []transport.Outgoing) error {
		return t.sendOrWait(ctx, retries, func(err error) bool { return !errors.Is(err, transport.ErrRefused) })
	})
}

func (t *Transport) move(ctx context.Context, moves []transport.Move, send func(context.Context, []transport.Outgoing) error) ([]*transport.Message, error) {
	messages := make([]*transport.Message, len(moves))
	for i, move := range moves {
		messages[i] = move.From
	}
	return t.replace(ctx, messages, func(due func(*transport.Message) bool) error {
		moves := slices.DeleteFunc(slices.Clone(moves), func(move transport.Move) bool { return !due(move.From) })
		outgoing := make([]transport.Outgoing, len(moves))
		for i, move := range moves {
			outgoing[i] = move.Outgoing
		}
		err := send(ctx, outgoing)
		for i, move := range moves {
			move.From.Sent = transport.Stored(err, i)
		}
		return err
	})
}

// Dispatch implements transport.Receiver.
func (t *Transport) Dispatch(ctx context.Context, parents []transport.Parent) ([]*transport.Message, error) {
	messages := make([]*transport.Message, len(parents))
	for i, p := range parents {
		messages[i] = p.Message
	}
	return t.replace(ctx, messages, func(due func(*transport.Message) bool) error {
		parents := slices.DeleteFunc(slices.Clone(parents), func(p transport.Parent) bool { return !due(p.Message) })
		var parcels []transport.Parcel
		for _, parent := range parents {
			for _, p := range parent.FollowUps {
				parcels = transport.Pack(parcels, p.To, p.Messages...)
			}
		}
		for _, p := range parcels {
			if err := p.To.Send(ctx, p.Messages); err != nil {
				return err
			}
		}
		for _, parent := range parents {
			parent.Sent = true
		}
		return nil
	})
}

// replace has send write for the messages that are due: still ours, and not sent by an earlier call.
func (t *Transport) replace(ctx context.Context, messages []*transport.Message, send func(due func(*transport.Message) bool) error) ([]*transport.Message, error) {
	lost, err := t.Refresh(ctx, messages)
	if err != nil {
		return nil, err
	}
	due := func(m *transport.Message) bool { return !m.Sent && !slices.Contains(lost, m) }
	if slices.ContainsFunc(messages, due) {
		if err := send(due); err != nil {
			return nil, &transport.TargetError{Err: err}
		}
	}
	// Not every broker's Delete can tell a lost claim, and nothing has replaced those.
	lost = slices.DeleteFunc(slices.Clone(lost), func(m *transport.Message) bool { return m.Sent })
	later, err := t.Delete(ctx, slices.DeleteFunc(slices.Clone(messages), func(m *transport.Message) bool { return !m.Sent }))
	return append(lost, later...), err
}

// Poll is Watch for a broker that cannot announce a message without handing it out.
// It asks only while idle says that the last Claim found nothing.
func Poll(ctx context.Context, h transport.Holder, idle func() bool, wake func()) {
	const interval = 100 * time.Millisecond
	for pause := interval; Sleep(ctx, pause); {
		if pause = interval; !idle() {
			continue
		}
		if n, err := h.CountReady(ctx, 1); err != nil {
			pause = time.Second
		} else if n > 0 {
			wake()
		}
	}
}

// Seconds rounds up, so that nothing is early.
func Seconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }

// Sleep returns false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
