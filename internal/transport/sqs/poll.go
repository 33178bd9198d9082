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
func (d *Driver) Watch(_ context.Context, wake func()) {
	d.poller.mu.Lock()
	defer d.poller.mu.Unlock()
	d.poller.wake = wake
	wake()
}

// Claim implements transport.Holder.
func (d *Driver) Claim(ctx context.Context, limit transport.Limit) (transport.Batch, error) {
	p := &d.poller
	p.mu.Lock()
	switch {
	case p.current != nil:
	case p.empty: // one message, since the worker may be busy by then
		d.startPoll(1, d.settings.WaitTime)
	case d.settings.FIFO(): // a batch may hold several of one group, which would run at once
		d.startPoll(1, time.Second)
	default:
		d.startPoll(min(limit.Count, maxBatch), time.Second)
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
		return d.Claim(ctx, limit)
	}
	if n := len(current.messages); n > limit.Count {
		_, _ = d.Release(ctx, current.messages[limit.Count:], 0) // or else they come back after the lease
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
func (d *Driver) startPoll(count int, wait time.Duration) {
	p, started := &d.poller, &poll{start: time.Now(), done: make(chan struct{})}
	p.current = started
	go func() {
		var found bool
		started.messages, found, started.err = d.receive(p.ctx, count, wait)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.empty = !found && started.err == nil && started.start.After(p.changed)
		close(started.done)
		if p.wake != nil {
			p.wake()
		}
		if len(started.messages) > 0 {
			time.AfterFunc(min(maxParked, d.lease/4), func() { d.giveBack(started) })
		}
	}()
}

func (d *Driver) giveBack(done *poll) {
	if d.poller.take(done) && len(done.messages) > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_, _ = d.Release(ctx, done.messages, 0) // or else they come back after the lease
	}
}

// receive reads messages, and hides again those that are not due yet. found reports whether SQS gave any at all.
func (d *Driver) receive(ctx context.Context, count int, wait time.Duration) (messages []*transport.Message, found bool, err error) {
	var out *awssqs.ReceiveMessageOutput
	err = d.call(ctx, wait, func(ctx context.Context, url *string) (err error) {
		out, err = d.client.ReceiveMessage(ctx, &awssqs.ReceiveMessageInput{
			QueueUrl: url, MaxNumberOfMessages: int32(count),
			WaitTimeSeconds: int32(broker.Seconds(wait)), VisibilityTimeout: int32(broker.Seconds(d.lease)),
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
			_, _ = d.hide(ctx, []*transport.Message{m}, min(left, maxHidden)) // or else it comes round again
		}
	}
	return messages, len(out.Messages) > 0, nil
}

// Close implements broker.Driver.
func (d *Driver) Close() {
	d.poller.stop()
	d.poller.mu.Lock()
	current := d.poller.current
	d.poller.mu.Unlock()
	if current != nil {
		<-current.done
		d.giveBack(current)
	}
}
