package sqs

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"msgctl/internal/transport"
	"msgctl/internal/transport/broker"
)

// Send implements transport.Sender.
func (d *Driver) Send(ctx context.Context, messages []transport.Outgoing) error {
	results, entries := make([]error, len(messages)), make([]types.SendMessageBatchRequestEntry, len(messages))
	var batches [][]int
	filled := 0
	for i, m := range messages {
		var size int
		entries[i], size, results[i] = d.entry(m)
		if results[i] != nil {
			continue
		}
		entries[i].Id, filled = new(strconv.Itoa(i)), filled+size
		if len(batches) == 0 || len(batches[len(batches)-1]) == maxBatch || filled > maxSize {
			batches, filled = append(batches, nil), size
		}
		batches[len(batches)-1] = append(batches[len(batches)-1], i)
	}
	ctx, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	d.inBatches(batches, func(batch []int) {
		input := &awssqs.SendMessageBatchInput{}
		for _, i := range batch {
			input.Entries = append(input.Entries, entries[i])
		}
		err := d.call(ctx, 0, func(ctx context.Context, url *string) error {
			input.QueueUrl = url
			out, err := d.client.SendMessageBatch(ctx, input, awssqs.WithAPIOptions(spellOutNoDelay))
			if err == nil {
				d.failures(batch, ids(out.Successful, func(e types.SendMessageBatchResultEntry) *string { return e.Id }),
					out.Failed, func(i int, err error) { results[i] = err })
			}
			return err
		})
		err = d.giveUp(ctx, abandon, err)
		if err != nil {
			for _, i := range batch {
				results[i] = err
			}
		}
		for _, i := range batch {
			if d.settings.FIFO() && errors.Is(results[i], transport.ErrUnreachable) { // or later ones would overtake it
				abandon(results[i])
			}
		}
	})
	d.poller.expect()
	return broker.Outcome(results)
}

// giveUp keeps the other batches from each waiting out a silent server.
func (d *Driver) giveUp(ctx context.Context, abandon context.CancelCauseFunc, err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		abandon(err)
	}
	if err != nil && ctx.Err() != nil {
		return broker.CannotReach(d.server(), context.Cause(ctx))
	}
	return err
}

func ids[T any](entries []T, id func(T) *string) (all []*string) {
	for _, e := range entries {
		all = append(all, id(e))
	}
	return all
}

// Refresh implements transport.Holder.
func (d *Driver) Refresh(ctx context.Context, messages []*transport.Message) ([]*transport.Message, error) {
	return d.hide(ctx, messages, d.lease)
}

// Release implements transport.Holder. A message that is given back in place again and again runs into the queue's retention
// period, and into the maxReceiveCount of a redrive policy. So it is replaced by a copy, except where that would break a group's order.
func (d *Driver) Release(ctx context.Context, messages []*transport.Message, delay time.Duration) ([]*transport.Message, error) {
	if (delay > 0 || d.redrives.Load()) && !d.settings.FIFO() {
		return nil, errors.ErrUnsupported
	}
	defer d.poller.expect()
	return d.hide(ctx, messages, min(delay, maxHidden))
}

func (d *Driver) hide(ctx context.Context, messages []*transport.Message, span time.Duration) ([]*transport.Message, error) {
	return d.settle(ctx, messages, func(ctx context.Context, url *string, batch []int) ([]*string, []types.BatchResultErrorEntry, error) {
		input := &awssqs.ChangeMessageVisibilityBatchInput{QueueUrl: url}
		for _, i := range batch {
			input.Entries = append(input.Entries, types.ChangeMessageVisibilityBatchRequestEntry{
				Id: new(strconv.Itoa(i)), ReceiptHandle: messages[i].Receipt.(*receipt).handle, VisibilityTimeout: int32(broker.Seconds(span)),
			})
		}
		out, err := d.client.ChangeMessageVisibilityBatch(ctx, input)
		if err != nil {
			return nil, nil, err
		}
		return ids(out.Successful, func(e types.ChangeMessageVisibilityBatchResultEntry) *string { return e.Id }), out.Failed, nil
	})
}

// Delete implements transport.Holder.
func (d *Driver) Delete(ctx context.Context, messages []*transport.Message) ([]*transport.Message, error) {
	if d.settings.FIFO() { // its group's next messages come free
		defer d.poller.expect()
	}
	return d.settle(ctx, messages, func(ctx context.Context, url *string, batch []int) ([]*string, []types.BatchResultErrorEntry, error) {
		input := &awssqs.DeleteMessageBatchInput{QueueUrl: url}
		for _, i := range batch {
			input.Entries = append(input.Entries, types.DeleteMessageBatchRequestEntry{
				Id: new(strconv.Itoa(i)), ReceiptHandle: messages[i].Receipt.(*receipt).handle,
			})
		}
		out, err := d.client.DeleteMessageBatch(ctx, input)
		if err != nil {
			return nil, nil, err
		}
		return ids(out.Successful, func(e types.DeleteMessageBatchResultEntry) *string { return e.Id }), out.Failed, nil
	})
}

type batchRequest func(ctx context.Context, url *string, batch []int) (succeeded []*string, failed []types.BatchResultErrorEntry, err error)

// settle makes a request for the messages in batches. If SQS objects to an entry,
// the message's claim is taken to have lapsed, and the message is returned as lost.
func (d *Driver) settle(
	ctx context.Context, messages []*transport.Message, request batchRequest,
) (lost []*transport.Message, failure error) {
	indexes := make([]int, len(messages))
	for i := range indexes {
		indexes[i] = i
	}
	ctx, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	var mu sync.Mutex
	d.inBatches(slices.Collect(slices.Chunk(indexes, maxBatch)), func(batch []int) {
		var succeeded []*string
		var failed []types.BatchResultErrorEntry
		err := d.call(ctx, 0, func(ctx context.Context, url *string) (err error) {
			succeeded, failed, err = request(ctx, url, batch)
			return err
		})
		mu.Lock()
		defer mu.Unlock()
		if err != nil {
			failure = d.giveUp(ctx, abandon, err)
			return
		}
		d.failures(batch, succeeded, failed, func(i int, err error) {
			if errors.Is(err, transport.ErrUnreachable) {
				failure = err
			} else {
				lost = append(lost, messages[i])
			}
		})
	})
	return lost, failure
}
