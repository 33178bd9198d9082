package redis

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"msgctl/internal/transport"
	"msgctl/internal/transport/broker"
)

// maxRead bounds one read, since Redis cannot bound its bytes.
const maxRead = 100

// receipt is an entry as it was stored.
type receipt struct {
	broker.Anonymous
	id, value string
	listed    bool   // it is not claimed yet
	member    string // of the delay set, if it was listed there
}

// Claim implements transport.Holder.
func (d *Driver) Claim(ctx context.Context, limit transport.Limit) (transport.Batch, error) {
	return d.claimBy(ctx, limit, d.claim)
}

func (d *Driver) claimBy(
	ctx context.Context, limit transport.Limit, claim func(context.Context, transport.Limit) (transport.Batch, error),
) (transport.Batch, error) {
	d.claimed.Store(true)
	batch, err := claim(ctx, limit)
	if lacksGroup(err) && d.settings.AutoSetup { // a restart without persistence has taken it
		err = d.createGroup(ctx)
		batch.NextDue = time.Millisecond
	}
	return batch, d.explain(err)
}

// promote moves the delayed messages that are due to the stream, and returns the time until the next, if that is near.
func (d *Driver) promote(ctx context.Context, limit transport.Limit) (time.Duration, error) {
	s, now := d.settings, time.Now()
	next, err := promoteScript.Run(ctx, d.client, d.keys, s.Group, now.UnixMilli(), s.Serializer, max(limit.Count, maxRead)).Float64()
	if wait := time.UnixMilli(int64(next)).Sub(now); next > 0 && wait <= limit.Horizon && limit.MinAge == 0 {
		return max(wait, 10*time.Millisecond), err
	}
	return 0, err
}

func (d *Driver) claim(ctx context.Context, limit transport.Limit) (batch transport.Batch, err error) {
	s := d.settings
	batch.NextDue, err = d.promote(ctx, limit)
	if err != nil {
		return batch, err
	}
	if limit.MinAge > 0 {
		if b, err := d.backlog(ctx); err != nil || b.OldestAge < limit.MinAge {
			return batch, err
		}
	}
	entries, err := d.reclaim(ctx, min(limit.Count, maxRead))
	// The first read takes one entry. Later reads are sized by the average size of the entries so far.
	for size, count := 0, 1; ; {
		for _, entry := range entries {
			batch.Messages = append(batch.Messages, d.hold(entry))
			size += batch.Messages[len(batch.Messages)-1].Size
		}
		if n := len(batch.Messages); n > 0 {
			count = min(limit.Count-n, (limit.Bytes-size)/(size/n+1), 8*n, maxRead)
		}
		if err != nil || count <= 0 {
			return batch, err
		}
		streams, err := d.client.XReadGroup(ctx, &goredis.XReadGroupArgs{
			Group: s.Group, Consumer: d.consumer, Streams: []string{s.Stream, ">"}, Count: int64(count), Block: -1,
		}).Result()
		if errors.Is(err, goredis.Nil) {
			return batch, nil
		} else if err != nil {
			return batch, err
		}
		entries = streams[0].Messages
	}
}

func (d *Driver) hold(entry goredis.XMessage) *transport.Message {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.held[entry.ID] = true
	return messageOf(entry)
}

func messageOf(entry goredis.XMessage) *transport.Message {
	value, ok := entry.Values[field].(string)
	if !ok {
		all, _ := json.Marshal(entry.Values)
		value = string(all)
	}
	m := broker.Unpack(entry.ID, unwrap(value), &receipt{id: entry.ID, value: value})
	m.Waited = max(time.Since(time.UnixMilli(addedAt(entry))), 0)
	m.Via = &transport.Via{Kind: "redis", ID: entry.ID}
	return m
}

// addedAt reads the milliseconds in an entry's id.
func addedAt(entry goredis.XMessage) int64 {
	text, _, _ := strings.Cut(entry.ID, "-")
	ms, _ := strconv.ParseInt(text, 10, 64)
	return ms
}

// reclaim takes over the entries of a silent consumer: after redeliver_timeout for any consumer, and after
// its lease for a msgctl worker. As in PostgreSQL, the lease counts only while we could reach the server
// ourselves. But if this worker has met no fault and the server has been up for two leases, a living consumer
// would have been back by now. Two leases of silence are then enough, so that short runs recover entries too.
func (d *Driver) reclaim(ctx context.Context, count int) ([]goredis.XMessage, error) {
	d.mu.Lock()
	since, faulted := d.steadySince, d.faulted
	d.mu.Unlock()
	s, now := d.settings, time.Now()
	if since.IsZero() || now.Before(d.reclaimAt) {
		return nil, nil
	}
	consumers, err := d.client.XInfoConsumers(ctx, s.Stream, s.Group).Result()
	for _, c := range consumers {
		var ms int64
		timeout := s.RedeliverTimeout
		if _, err := fmt.Sscanf(c.Name, ownPrefix+"%d-", &ms); err == nil {
			if lease := max(time.Duration(ms)*time.Millisecond, d.lease); now.Sub(since) >= lease {
				timeout = lease
			} else if !faulted && c.Pending > 0 && c.Idle > lease && d.serverUptime(ctx) > 2*lease {
				timeout = min(timeout, 2*lease)
			}
			if c.Pending == 0 && c.Idle > time.Hour {
				_ = leaveScript.Run(ctx, d.client, d.keys, s.Group, c.Name)
			}
		}
		if c.Pending > 0 {
			if entries, err := d.takeOver(ctx, c.Name, timeout, count); len(entries) > 0 || err != nil {
				return entries, err
			}
		}
	}
	d.reclaimAt = now.Add(d.lease / 8)
	return nil, err
}

// serverUptime returns 0 if that cannot be read.
func (d *Driver) serverUptime(ctx context.Context) time.Duration {
	seconds, _ := strconv.Atoi(d.client.InfoMap(ctx, "server").Item("Server", "uptime_in_seconds"))
	return time.Duration(seconds) * time.Second
}

// takeOver claims a consumer's entries that have been idle for so long.
// That consumer may be this worker, after a read whose reply never came.
func (d *Driver) takeOver(ctx context.Context, consumer string, idle time.Duration, count int) ([]goredis.XMessage, error) {
	s := d.settings
	pending, err := d.client.XPendingExt(ctx, &goredis.XPendingExtArgs{
		Stream: s.Stream, Group: s.Group, Consumer: consumer, Idle: idle, Start: "-", End: "+", Count: int64(count),
	}).Result()
	var ids []string
	d.mu.Lock()
	for _, p := range pending {
		if !d.held[p.ID] {
			ids = append(ids, p.ID)
		}
	}
	d.mu.Unlock()
	if len(ids) == 0 {
		return nil, err
	}
	ids, err = d.client.XClaimJustID(ctx, &goredis.XClaimArgs{
		Stream: s.Stream, Group: s.Group, Consumer: d.consumer, MinIdle: idle, Messages: ids,
	}).Result()
	if err != nil {
		return nil, err
	}
	return d.entriesOf(ctx, ids)
}

// entriesOf reads entries that we have claimed.
func (d *Driver) entriesOf(ctx context.Context, ids []string) (entries []goredis.XMessage, err error) {
	s, pipe := d.settings, d.client.Pipeline()
	reads := make([]*goredis.XMessageSliceCmd, len(ids))
	for i, id := range ids {
		reads[i] = pipe.XRange(ctx, s.Stream, id, id)
	}
	_, err = pipe.Exec(ctx)
	for i := 0; i < len(ids) && err == nil; i++ {
		entries = append(entries, reads[i].Val()...)
		if len(reads[i].Val()) == 0 { // a producer has trimmed it, and Redis 6 still lists it
			err = d.client.XAck(ctx, s.Stream, s.Group, ids[i]).Err()
		}
	}
	return entries, err
}

// Refresh implements transport.Holder.
func (d *Driver) Refresh(ctx context.Context, messages []*transport.Message) ([]*transport.Message, error) {
	return d.settle(ctx, "refresh", 0, messages)
}

// Delete implements transport.Holder.
func (d *Driver) Delete(ctx context.Context, messages []*transport.Message) ([]*transport.Message, error) {
	return d.settle(ctx, "delete", 0, messages)
}

// Release implements transport.Holder. A stream cannot take an entry back, so it gets a copy.
func (d *Driver) Release(ctx context.Context, messages []*transport.Message, delay time.Duration) ([]*transport.Message, error) {
	if delay > 0 {
		return d.settle(ctx, "postpone", delay, messages)
	}
	return d.settle(ctx, "release", 0, messages)
}

func (d *Driver) settle(
	ctx context.Context, action string, delay time.Duration, messages []*transport.Message,
) (lost []*transport.Message, err error) {
	if err := d.claimListed(ctx, messages); err != nil {
		return nil, d.explain(err)
	}
	args := []any{d.settings.Group, d.consumer, action, d.settings.DeleteAfterAck, dueIn(delay)}
	for _, m := range messages {
		value := ""
		if action == "release" {
			value = m.Receipt.(*receipt).value
		} else if action == "postpone" {
			packet, err := broker.Pack(m.Encoded)
			if err != nil { // The delay set would keep only one of two equal values, so the entry stays pending until its lease is over.
				continue
			}
			value = member(packet)
		}
		args = append(args, m.Receipt.(*receipt).id, value)
	}
	ids, err := settleScript.Run(ctx, d.client, d.keys, args...).StringSlice()
	// If Redis has no memory for the copy, the entry stays pending and is taken over after
	// the lease. Waiting for memory would keep us from handling the messages that free it.
	gone := lacksGroup(err)
	if err != nil && !gone && !says(err, "OOM ") {
		return nil, d.explain(err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, m := range messages {
		id := m.Receipt.(*receipt).id
		isLost := gone || slices.Contains(ids, id)
		if isLost {
			lost = append(lost, m)
		}
		if isLost || action != "refresh" {
			delete(d.held, id)
		}
	}
	return lost, nil
}

// Watch implements broker.Driver. A plain read waits for an entry, and takes nothing from the group.
func (d *Driver) Watch(ctx context.Context, wake func()) {
	listener := goredis.NewClient(d.client.Options())
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	for rest := time.Duration(0); broker.Sleep(ctx, rest); {
		last := "0"
		entries, err := listener.XRevRangeN(ctx, d.settings.Stream, "+", "-", 1).Result()
		wake()
		if len(entries) > 0 {
			last = entries[0].ID
		}
		if err == nil {
			err = listener.XRead(ctx, &goredis.XReadArgs{Streams: []string{d.settings.Stream, last}, Count: 1, Block: time.Minute}).Err()
		}
		rest = 5 * time.Millisecond
		if err != nil && !errors.Is(err, goredis.Nil) {
			rest = time.Second
		}
	}
}
