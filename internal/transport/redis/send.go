package redis

import (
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
func (w *Driver) wrap(packet string) string {
	switch w.settings.Serializer {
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

// Send implements transport.Sender.
func (w *Driver) Send(ctx context.Context, messages []transport.Outgoing) error {
	const maxPipeline = 2000
	var results []error
	for part := range slices.Chunk(messages, maxPipeline) {
		own, err := w.pipeline(ctx, part)
		if err != nil {
			return broker.Outcome(append(results, slices.Repeat([]error{w.explain(err)}, len(messages)-len(results))...))
		}
		results = append(results, own...)
	}
	return broker.Outcome(results)
}

func (w *Driver) pipeline(ctx context.Context, messages []transport.Outgoing) (_ []error, err error) {
	room := len(messages)
	if limit := w.settings.MaxEntries; limit > 0 { // Symfony would trim what nobody has read
		if room, err = roomScript.Run(ctx, w.client, w.keys, w.settings.Group, limit, len(messages)).Int(); err != nil {
			return nil, err
		}
	}
	results, commands, pipe := make([]error, len(messages)), make([]goredis.Cmder, len(messages)), w.client.Pipeline()
	for i, m := range messages {
		switch packet, err := broker.Pack(m.Encoded); {
		case err != nil:
			results[i] = err
		case m.Delay > 0:
			commands[i] = pipe.ZAdd(ctx, w.keys[1], goredis.Z{Score: float64(dueIn(m.Delay)), Member: member(packet)})
		case room <= 0 && (m.Hints == nil || !m.Hints.Again): // a retry takes the place of its original
			results[i] = broker.Unreachable("the stream %q holds stream_max_entries that are not handled yet: see that its consumers run", w.settings.Stream)
		default:
			room--
			commands[i] = pipe.XAdd(ctx, &goredis.XAddArgs{Stream: w.settings.Stream, Values: []any{field, w.wrap(packet)}})
		}
	}
	if _, err := pipe.Exec(ctx); err != nil && !says(err, "") { // with no reply, nothing is sure
		return nil, err
	}
	for i, command := range commands {
		if command != nil && command.Err() != nil {
			results[i] = w.explain(command.Err())
		}
	}
	return results, nil
}
