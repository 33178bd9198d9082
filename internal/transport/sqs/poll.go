package sqs

import (
	"context"
	"sync"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"msgctl/internal/transport"
	"msgctl/internal/transport/broker"
)

const (
	// promptAnswer is how long Claim waits for a queue that is thought to have messages.
	promptAnswer = 250 * time.Millisecond
	// maxParked is how long the messages of a finished poll wait for a busy worker before they are released.
	maxParked = time.Second
)

// poller runs one long poll at a time beside the worker, which an empty queue would otherwise hold up.
// Only a long poll can tell that a queue is empty.
type poller struct {
	ctx  context.Context
	stop context.CancelFunc

	mu      sync.Mutex
	wake    func()
	current *poll
	empty   bool      // by the last poll
	changed time.Time // when we last gave the queue a reason to have messages
}

// poll is one request. Its results belong to whoever takes it from the poller, once it is done.
type poll struct {
	start    time.Time
	done     chan struct{}
	messages []*transport.Message
	err      error
}

func (p *poller) expect() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.empty, p.changed = false, time.Now()
}

// Watch implements broker.Driver.
func (w *Driver) Watch(_ context.Context, wake func()) {
	w.poller.mu.Lock()
	defer w.poller.mu.Unlock()
	w.poller.wake = wake
	wake()
}

// Claim implements transport.Holder.
func (w *Driver) Claim(ctx context.Context, limit transport.Limit) (transport.Batch, error) {
	p := &w.poller
	p.mu.Lock()
	switch {
	case p.current != nil:
	case p.empty: // one message, since the worker may be busy by then
		w.startPoll(1, w.settings.WaitTime)
	case w.settings.FIFO(): // a batch may hold several of one group, which would run at once
		w.startPoll(1, time.Second)
	default:
		w.startPoll(min(limit.Count, maxBatch), time.Second)
	}
	current, empty, since := p.current, p.empty, p.changed
	p.mu.Unlock()
	if current.start.After(since) {
		since = current.start
	}
	if !empty { // or a later transport would get ahead
		select {
		case <-current.done:
		case <-time.After(time.Until(since.Add(promptAnswer))):
		case <-ctx.Done():
		}
	}
	if !p.take(current) {
		return transport.Batch{Unsure: !empty}, nil
	} else if len(current.messages) == 0 && current.err == nil {
		return w.Claim(ctx, limit)
	}
	if n := len(current.messages); n > limit.Count {
		_, _ = w.Release(ctx, current.messages[limit.Count:], 0) // or else they come back after the lease
	}
	return transport.Batch{Messages: current.messages[:min(len(current.messages), limit.Count)]}, current.err
}

// take reports whether the poll is done, and is now the caller's.
func (p *poller) take(done *poll) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-done.done:
	default:
		return false
	}
	if p.current != done {
		return false
	}
	p.current = nil
	return true
}

// startPoll is called with the lock held.
func (w *Driver) startPoll(count int, wait time.Duration) {
	p, started := &w.poller, &poll{start: time.Now(), done: make(chan struct{})}
	p.current = started
	go func() {
		var found bool
		started.messages, found, started.err = w.receive(p.ctx, count, wait)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.empty = !found && started.err == nil && started.start.After(p.changed)
		close(started.done)
		if p.wake != nil {
			p.wake()
		}
		if len(started.messages) > 0 {
			time.AfterFunc(min(maxParked, w.lease/4), func() { w.giveBack(started) })
		}
	}()
}

func (w *Driver) giveBack(done *poll) {
	if w.poller.take(done) && len(done.messages) > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_, _ = w.Release(ctx, done.messages, 0) // or else they come back after the lease
	}
}

// receive reads messages, and hides again those that are not due yet. found reports whether SQS gave any at all.
func (w *Driver) receive(ctx context.Context, count int, wait time.Duration) (messages []*transport.Message, found bool, err error) {
	var out *awssqs.ReceiveMessageOutput
	err = w.call(ctx, wait, func(ctx context.Context, url *string) (err error) {
		out, err = w.client.ReceiveMessage(ctx, &awssqs.ReceiveMessageInput{
			QueueUrl: url, MaxNumberOfMessages: int32(count),
			WaitTimeSeconds: int32(broker.Seconds(wait)), VisibilityTimeout: int32(broker.Seconds(w.lease)),
			MessageAttributeNames:       []string{"All"},
			MessageSystemAttributeNames: []types.MessageSystemAttributeName{types.MessageSystemAttributeNameAll},
		})
		return err
	})
	if err != nil {
		return nil, false, err
	}
	for _, raw := range out.Messages {
		if m, left := received(raw); left <= 0 {
			messages = append(messages, m)
		} else {
			_, _ = w.hide(ctx, []*transport.Message{m}, min(left, maxHidden)) // or else it comes round again
		}
	}
	return messages, len(out.Messages) > 0, nil
}

// Close implements broker.Driver.
func (w *Driver) Close() {
	w.poller.stop()
	w.poller.mu.Lock()
	current := w.poller.current
	w.poller.mu.Unlock()
	if current != nil {
		<-current.done
		w.giveBack(current)
	}
}
