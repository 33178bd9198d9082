package e2e

import (
	"crypto/rand"
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"msgctl/internal/envelope"
)

func redisClient(t *testing.T) *redis.Client {
	client := sharedBroker(t, "redis").RedisClient()
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestWeWriteAndReadAsSymfonyDoesOnRedis(t *testing.T) {
	t.Parallel()
	s, client, ctx := newSubject(t, "redis", sharedBroker(t, "redis").DSN("messages"), ""), redisClient(t), t.Context()
	uniqid := regexp.MustCompile(`"uniqid":"[^"]+"`)
	for _, f := range fixtures[struct {
		Member string
		Fields struct{ Message string }
		Expect object
	}](t, "redis.jsonl") {
		var packet struct {
			Body    string
			Headers json.RawMessage
		}
		text := f.Member + f.Fields.Message
		must(t, json.Unmarshal([]byte(text[strings.Index(text, "{"):strings.LastIndex(text, "}")+1]), &packet))
		s.sendAsIs(envelope.Encoded{Body: packet.Body, Headers: string(packet.Headers)}, f.Member != "")
		if f.Member == "" {
			equal(t, "entry", client.XRange(ctx, "messages", "-", "+").Val()[0].Values, object{"message": f.Fields.Message})
		} else {
			z := client.ZPopMin(ctx, "messages__queue").Val()[0]
			equal(t, "member", uniqid.ReplaceAllString(z.Member.(string), ""), uniqid.ReplaceAllString(f.Member, ""))
			equal(t, "is due in milliseconds", time.Until(time.UnixMilli(int64(z.Score))).Abs() < time.Minute, true)
			must(t, client.ZAdd(ctx, "messages__queue", redis.Z{Score: 1, Member: f.Member}).Err())
		}
		equal(t, "payload", any(s.ok("consume", "async", "--limit=1", "--exec=cat").records()[0]), f.Expect["properties"])
	}
	equal(t, "consumers left behind", len(client.XInfoConsumers(ctx, "messages", "symfony").Val()), 0)
}

func TestEachRedisSerializerIsSharedWithSymfony(t *testing.T) {
	t.Parallel()
	for _, serializer := range []string{"0", "4"} {
		s := newSubject(t, "redis", freshDSN(t, "redis")+"?delete_after_ack=1&serializer="+serializer, "")
		s.symfony("send", "async="+s.dsn, "--count=2", "--class=email")
		s.ok("consume", "async", "--limit=2", "--worker", s.phpWorker(`$reply = ['id' => $m['id'], 'result' => 'retry', 'delay_ms' => $n - 1];`))
		s.ok("consume", "async", "--until-empty", "--fetch-size=2", "--limit=1", "--worker", s.phpWorker(`$reply['result'] = 'retry';`))
		equal(t, "handled", len(s.drainInSymfony("async="+s.dsn)), 2)
	}
}

func TestEvenAShortRunTakesOverAnEntryAfterRedeliverTimeout(t *testing.T) {
	t.Parallel()
	name, client := rand.Text(), redisClient(t)
	s := newSubject(t, "redis", sharedBroker(t, "redis").DSN(name), "options: {redeliver_timeout: 60}")
	s.send(1, 2)
	held := client.XReadGroup(t.Context(), &redis.XReadGroupArgs{Group: "symfony", Consumer: "consumer", Streams: []string{name, ">"}}).Val()[0].Messages
	must(t, client.Do(t.Context(), "XCLAIM", name, "symfony", "msgctl-15000-dead", 0, held[1].ID, "IDLE", 61_000).Err())
	equal(t, "handled", s.ok("consume", "async", "--until-empty", "--exec=cat").stdout.String(), "{\"n\":2}\n")
	equal(t, "in flight", s.stats()["in_flight"], any(1.0))
}

func TestEntriesAreNeverDeletedFromUnderAnotherGroup(t *testing.T) {
	t.Parallel()
	name, client := rand.Text(), redisClient(t)
	s := newSubject(t, "redis", sharedBroker(t, "redis").DSN(name), "")
	w := s.start("consume", "async", "--exec", "cat >> seen")
	w.waitLog("consuming")
	must(t, client.XGroupCreate(t.Context(), name, "audit", "0").Err())
	s.send(1, 2)
	s.waitLines("seen", 2)
	w.stop()
	equal(t, "entries", client.XLen(t.Context(), name).Val(), 2)
	contains(t, s.start("consume", "async", "--exec=true").wait(1).all(), "set delete_after_ack to false")
}

func TestEqualBinaryEntriesOutlastAFailureTransportThatRefusesThem(t *testing.T) {
	t.Parallel()
	stream, client, ctx := rand.Text(), redisClient(t), t.Context()
	s := newSubject(t, "redis", sharedBroker(t, "redis").DSN(stream), "")
	s.exec("ALTER TABLE messenger_messages ADD CONSTRAINT refuse CHECK (false)")
	for range 2 {
		must(t, client.XAdd(ctx, &redis.XAddArgs{Stream: stream, Values: []any{"message", "\xff"}}).Err())
	}
	w := s.start("consume", "async", "--exec=cat", quickDeath)
	w.waitLogTimes("a transport refused a message", 2)
	w.stop()
	equal(t, "entries", client.XLen(ctx, stream).Val()+client.ZCard(ctx, stream+"__queue").Val(), 2)

	s.exec("ALTER TABLE messenger_messages DROP CONSTRAINT refuse")
	w = s.start("consume", "async", "--exec=cat", quickDeath)
	s.waitCount("true", 2)
	w.stop()
}
