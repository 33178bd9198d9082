// Package broker holds what all brokers have in common. A broker has no transaction to
// span two writes, so a move stores the new message first and removes the original second.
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

// Driver is what a kind of broker implements. It connects on first use, and again after a fault.
// Its Release returns errors.ErrUnsupported where giving a message back in place could get it dropped.
type Driver interface {
	transport.Sender
	transport.Holder
	Backlog(ctx context.Context) (transport.Backlog, error)
	// Durable returns a sender that stores a message only if the broker will still have it after a crash. Otherwise it returns NotDurable.
	Durable() transport.Sender
	// Rejection returns the broker's answer, if it has rejected the credentials for transport.LoginPatience.
	Rejection() error
	// Setup creates what is missing.
	Setup(ctx context.Context) error
	// Watch calls wake when there may be a new message, until ctx ends. It reports no faults,
	// because only a worker calls it, and the worker's other calls meet the same faults.
	Watch(ctx context.Context, wake func())
	// Close gives back what is still held.
	Close()
}

// Joiner is a Driver that tells a dead worker's claims by their silence.
type Joiner interface {
	// Join comes before the first Claim.
	Join(transport.Member)
}

// Transport completes a Driver to a transport.Transport.
type Transport struct {
	Driver
	// Waiting is nil if the broker itself keeps delayed messages safely.
	Waiting *Waiting
}

// CheckReceive implements transport.Holder.
func (t *Transport) CheckReceive(ctx context.Context) error {
	if err := t.Driver.CheckReceive(ctx); err != nil || t.Waiting == nil {
		return err
	}
	if err := t.Waiting.Queue.CheckReceive(ctx); !errors.Is(err, transport.ErrUnreachable) {
		return err
	}
	return nil
}

// Browse implements transport.Browser, for a Driver that can list its messages.
func (t *Transport) Browse(ctx context.Context, ids []string) (transport.Listing, error) {
	driver, lists := t.Driver.(interface {
		Browse(context.Context, []string) (transport.Listing, error)
	})
	if !lists {
		return nil, errors.ErrUnsupported
	}
	return driver.Browse(ctx, ids)
}

// Claim implements transport.Holder. A message whose redeliveries the broker is counting is
// replaced by a copy, which starts that count again. The copy goes to the back of the queue.
func (t *Transport) Claim(ctx context.Context, limit transport.Limit) (transport.Batch, error) {
	// This is read before the claim, because a message that SendBack is sending may arrive after the claim.
	sendingBack := t.Waiting != nil && !t.Waiting.idle.Load()
	batch, err := t.Driver.Claim(ctx, limit)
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
	lost, err := t.Driver.Release(ctx, messages, delay)
	if !errors.Is(err, errors.ErrUnsupported) {
		return lost, err
	}
	moves := make([]transport.Move, len(messages))
	for i, m := range messages {
		moves[i] = transport.Move{From: m, Outgoing: transport.Outgoing{Encoded: m.Encoded, Delay: delay, Hints: m.Hints}}
	}
	lost, err = t.move(ctx, moves, func(ctx context.Context, copies []transport.Outgoing) error {
		return t.sender().sendOrWait(ctx, copies, func(error) bool { return true })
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
		return t.sender().sendOrWait(ctx, retries, func(err error) bool { return !errors.Is(err, transport.ErrRefused) })
	})
}

func (t *Transport) move(
	ctx context.Context, moves []transport.Move, send func(context.Context, []transport.Outgoing) error,
) ([]*transport.Message, error) {
	messages := make([]*transport.Message, len(moves))
	for i, move := range moves {
		messages[i] = move.From
	}
	return t.replace(ctx, messages, func(ours []int) error {
		var unsent []*transport.Message
		var outgoing []transport.Outgoing
		for _, i := range ours {
			if !messages[i].Sent {
				unsent, outgoing = append(unsent, messages[i]), append(outgoing, moves[i].Outgoing)
			}
		}
		if len(unsent) == 0 {
			return nil
		}
		err := send(ctx, outgoing)
		for i, m := range unsent {
			m.Sent = transport.Stored(err, i)
		}
		return err
	})
}

// Dispatch implements transport.Receiver.
func (t *Transport) Dispatch(ctx context.Context, parents []*transport.Settlement) ([]*transport.Message, error) {
	return t.replace(ctx, transport.MessagesOf(parents), func(ours []int) error {
		parents := pick(parents, ours)
		for _, out := range transport.FollowUpsOf(parents) {
			if err := transport.SendFollowUps(ctx, parents, out); err != nil {
				return err
			}
		}
		return nil
	})
}

// replace calls send with the indexes of the messages that are still ours, and then deletes those.
func (t *Transport) replace(ctx context.Context, messages []*transport.Message, send func(ours []int) error) ([]*transport.Message, error) {
	lost, err := t.Refresh(ctx, messages)
	if err != nil {
		return nil, err
	}
	var ours []int
	for i, m := range messages {
		if !slices.Contains(lost, m) {
			ours = append(ours, i)
		}
	}
	if err := send(ours); err != nil {
		return nil, &transport.TargetError{Err: err}
	}
	later, err := t.Delete(ctx, pick(messages, ours))
	return append(lost, later...), err
}

// Poll is Watch for a broker that cannot announce a message without handing it out.
// It asks only while idle says that the last Claim found nothing.
func Poll(ctx context.Context, h transport.Holder, idle func() bool, wake func()) {
	const interval = 100 * time.Millisecond
	for pause := interval; Sleep(ctx, pause); {
		pause = interval
		if !idle() {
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
