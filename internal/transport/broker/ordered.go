package broker

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"msgctl/internal/transport"
)

// SoleClaimer is a Driver that can keep all other msgctl workers from its queue.
type SoleClaimer interface {
	// ClaimInOrder is Claim for a caller that holds nothing. It returns no message while another
	// worker may hold an earlier one, and a dead worker's messages come before all others.
	ClaimInOrder(ctx context.Context, limit transport.Limit) (transport.Batch, error)
}

// Ordered is a Transport whose messages are relayed in the order in which they arrived. A broker cannot take
// a message back into its place, so Ordered keeps what it has read until that is forwarded or has failed for good.
type Ordered struct {
	*Transport

	mu      sync.Mutex
	read    []*transport.Message // oldest first
	out     bool                 // the first of them has been handed out by Claim
	dueAt   time.Time            // of its retry
	warning string               // from a Lend, for the next Claim to pass on
}

// fill makes sure that what has been read is still ours, and reads more if nothing is left.
func (o *Ordered) fill(ctx context.Context, limit transport.Limit) (batch transport.Batch, err error) {
	if len(o.read) > 0 {
		if err := o.refresh(ctx); err != nil || len(o.read) > 0 {
			return batch, err
		}
	}
	claim := o.Driver.Claim
	if sole, ok := o.Driver.(SoleClaimer); ok {
		claim = sole.ClaimInOrder
	}
	batch, err = claim(ctx, limit)
	o.read, o.dueAt, batch.Messages = batch.Messages, time.Time{}, nil
	// Keeping the order must not cost a message that its broker is about to drop.
	if err == nil && slices.ContainsFunc(o.read, func(m *transport.Message) bool { return m.NearLimit }) {
		_, _ = o.Transport.Release(ctx, o.read, 0)
		o.read = slices.DeleteFunc(o.read, func(m *transport.Message) bool { return m.Sent })
		batch.Unsure, batch.NextDue = true, time.Millisecond
		batch.Warning = "a message has been delivered so often that its broker may drop it, so it goes to the back of the queue, out of order"
	}
	return batch, err
}

// refresh forgets all the messages that have been read once any of them
// is lost. The others will be delivered again, behind the lost message.
func (o *Ordered) refresh(ctx context.Context) error {
	lost, err := o.Transport.Refresh(ctx, o.read)
	if len(lost) > 0 {
		o.read = nil
	}
	return err
}

// Claim implements transport.Holder. It hands out only the first message.
func (o *Ordered) Claim(ctx context.Context, limit transport.Limit) (transport.Batch, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.out {
		return transport.Batch{}, nil
	}
	limit.Count = 1
	batch, err := o.fill(ctx, limit)
	batch.Warning, o.warning = cmp.Or(batch.Warning, o.warning), ""
	if wait := time.Until(o.dueAt); err == nil && len(o.read) > 0 && wait > 0 {
		batch.Unsure, batch.NextDue = true, min(wait, o.Lease()/4)
	} else if err == nil && len(o.read) > 0 {
		batch.Messages, o.out = []*transport.Message{new(*o.read[0])}, true
	}
	return batch, err
}

// Refresh implements transport.Holder.
func (o *Ordered) Refresh(ctx context.Context, messages []*transport.Message) ([]*transport.Message, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if err := o.refresh(ctx); err != nil || len(o.read) > 0 {
		return nil, err
	}
	return messages, nil
}

// Release implements transport.Holder. The message stays first.
func (o *Ordered) Release(_ context.Context, _ []*transport.Message, delay time.Duration) ([]*transport.Message, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.out, o.dueAt = false, time.Now().Add(delay)
	return nil, nil
}

// Move implements transport.Receiver. A retry takes the message's place, and is known only to this worker.
func (o *Ordered) Move(ctx context.Context, to transport.Sender, moves []transport.Move) ([]*transport.Message, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if to != transport.Sender(o.Transport) {
		return o.removeFirst(o.Transport.Move(ctx, to, moves))
	}
	o.out, o.dueAt = false, time.Now().Add(moves[0].Delay)
	if len(o.read) > 0 {
		o.read[0].Encoded = moves[0].Encoded
	}
	return nil, nil
}

// Delete implements transport.Holder.
func (o *Ordered) Delete(ctx context.Context, messages []*transport.Message) ([]*transport.Message, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.removeFirst(o.Transport.Delete(ctx, messages))
}

func (o *Ordered) removeFirst(lost []*transport.Message, err error) ([]*transport.Message, error) {
	if err != nil {
		return nil, err
	}
	o.out, o.dueAt = false, time.Time{}
	if len(lost) > 0 {
		o.read = nil
	}
	o.read = o.read[min(1, len(o.read)):]
	return lost, nil
}

// Lend implements transport.Lender. The broker keeps other workers from what has been read.
func (o *Ordered) Lend(ctx context.Context, limit transport.Limit, forward transport.Forward) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.out || time.Now().Before(o.dueAt) {
		return nil
	}
	batch, err := o.fill(ctx, limit)
	o.warning = cmp.Or(batch.Warning, o.warning)
	if err != nil || len(o.read) == 0 {
		return err
	}
	line := transport.Line{Messages: o.read[:min(len(o.read), limit.Count)], Ordered: true}
	stored, err := forward(ctx, transport.Loan{Lines: []transport.Line{line}, More: true})
	if err != nil || len(stored) == 0 {
		return err
	}
	o.read = o.read[len(stored):]
	lost, err := o.Transport.Delete(ctx, stored)
	if err != nil || len(lost) > 0 {
		o.read = nil // they all come again
	}
	return err
}
