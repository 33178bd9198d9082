package redis

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"msgctl/internal/config"
	"msgctl/internal/phpser"
	"msgctl/internal/transport"
	"msgctl/internal/transport/broker"
)

// field is the one field of an entry.
const field = "message"

// wrap does what phpredis does under the option "serializer".
func (d *Driver) wrap(packet string) string {
	switch d.settings.Serializer {
	case config.RedisPHP:
		return "s:" + strconv.Itoa(len(packet)) + `:"` + packet + `";`
	case config.RedisJSON:
		return string(phpser.AppendJSONString(nil, packet))
	default:
		return packet
	}
}

// unwrap reads all three forms.
func unwrap(value string) string {
	if strings.HasPrefix(value, "s:") {
		if v, err := phpser.Parse(value); err == nil {
			return v.Text
		}
	} else if strings.HasPrefix(value, `"`) {
		_ = json.Unmarshal([]byte(value), &value) // or else it stays as it is
	}
	return value
}

// member makes a packet unique, as the delay set needs it.
func member(packet string) string {
	return fmt.Sprintf(`%s,"uniqid":"%s"}`, packet[:len(packet)-1], rand.Text())
}

func dueIn(delay time.Duration) int64 {
	return time.Now().Add(delay + time.Millisecond - 1).UnixMilli()
}

// maxPipeline is the most messages in one round trip. It is large, because each round trip may wait a second for the disk.
const maxPipeline = 10_000

// Send implements transport.Sender.
func (d *Driver) Send(ctx context.Context, messages []transport.Outgoing) error {
	return d.send(ctx, messages, false)
}

// send is Send. With toDisk, a message counts as stored only once WAITAOF has confirmed it.
func (d *Driver) send(ctx context.Context, messages []transport.Outgoing, toDisk bool) error {
	var results []error
	for part := range slices.Chunk(messages, maxPipeline) {
		own, err := d.pipeline(ctx, part, toDisk)
		if err != nil {
			return broker.Outcome(append(results, slices.Repeat([]error{d.explain(err)}, len(messages)-len(results))...))
		}
		results = append(results, own...)
	}
	return broker.Outcome(results)
}

func (d *Driver) pipeline(ctx context.Context, messages []transport.Outgoing, toDisk bool) ([]error, error) {
	room, err := d.room(ctx, len(messages))
	if err != nil {
		return nil, err
	}
	results, commands, pipe := make([]error, len(messages)), make([]goredis.Cmder, len(messages)), d.client.Pipeline()
	for i, m := range messages {
		switch packet, err := broker.Pack(m.Encoded); {
		case err != nil:
			results[i] = err
		case m.Delay > 0:
			commands[i] = pipe.ZAdd(ctx, d.keys[1], goredis.Z{Score: float64(dueIn(m.Delay)), Member: member(packet)})
		case room <= 0 && (m.Hints == nil || !m.Hints.Again): // a retry takes the place of its original
			results[i] = d.full()
		default:
			room--
			commands[i] = pipe.XAdd(ctx, &goredis.XAddArgs{Stream: d.settings.Stream, Values: []any{field, d.wrap(packet)}})
		}
	}
	if err := d.write(ctx, pipe, toDisk); err != nil {
		return nil, err
	}
	for i, command := range commands {
		if command != nil && command.Err() != nil {
			results[i] = d.explain(command.Err())
		}
	}
	return results, nil
}

// appendScript adds its arguments to a stream.
// A Redis that is short of memory refuses a script's first write or none, so no entry is skipped.
var appendScript = goredis.NewScript(`for i = 1, #ARGV do redis.call('XADD', KEYS[1], '*', '` + field + `', ARGV[i]) end return #ARGV`)

// SendInOrder implements transport.OrderedSender, for messages without a delay.
func (d *Driver) SendInOrder(ctx context.Context, messages []transport.Outgoing) (int, error) {
	return d.sendInOrder(ctx, messages, false)
}

func (d *Driver) sendInOrder(ctx context.Context, messages []transport.Outgoing, toDisk bool) (stored int, err error) {
	for part := range slices.Chunk(messages, maxPipeline) {
		room, err := d.room(ctx, len(part))
		if err != nil {
			return stored, d.explain(err)
		}
		entries, whyNoMore := d.leadingEntries(part, room)
		if len(entries) > 0 {
			pipe := d.client.Pipeline()
			added := appendScript.Eval(ctx, pipe, d.keys[:1], entries...)
			if err := cmp.Or(d.write(ctx, pipe, toDisk), added.Err()); err != nil {
				return stored, d.explain(err)
			}
			stored += len(entries)
		}
		if whyNoMore != nil {
			return stored, whyNoMore
		}
	}
	return stored, nil
}

// leadingEntries encodes the messages before the first that cannot be added, and says why that one cannot.
func (d *Driver) leadingEntries(messages []transport.Outgoing, room int) (entries []any, err error) {
	for _, m := range messages {
		packet, err := broker.Pack(m.Encoded)
		if err != nil {
			return entries, err
		}
		if len(entries) >= room {
			return entries, d.full()
		}
		entries = append(entries, d.wrap(packet))
	}
	return entries, nil
}

// room returns how many of some new entries fit within stream_max_entries. Symfony would trim what nobody has read.
func (d *Driver) room(ctx context.Context, wanted int) (int, error) {
	if d.settings.MaxEntries == 0 {
		return wanted, nil
	}
	return roomScript.Run(ctx, d.client, d.keys, d.settings.Group, d.settings.MaxEntries, wanted).Int()
}

func (d *Driver) full() error {
	return broker.Unreachable("the stream %q holds stream_max_entries that are not handled yet: see that its consumers run", d.settings.Stream)
}

// write runs a pipeline. If it returns no error, each command has a reply of its own, which may be an error.
// The WAITAOF must be on the connection of the writes, or it would return at once.
func (d *Driver) write(ctx context.Context, pipe goredis.Pipeliner, toDisk bool) error {
	var wait *goredis.Cmd
	if toDisk {
		wait = pipe.Do(ctx, "WAITAOF", 1, 0, syncPatience.Milliseconds())
	}
	if _, err := pipe.Exec(ctx); err != nil && !says(err, "") { // with no reply, nothing is sure
		return err
	}
	if !toDisk {
		return nil
	}
	synced, err := wait.Int64Slice()
	if err == nil && len(synced) > 0 && synced[0] == 1 {
		return nil
	}
	return cmp.Or(err, broker.Unreachable("%s has not synced its append-only file in time: check its disk and its appendfsync",
		d.settings.Server()))
}
