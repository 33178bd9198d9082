package e2e

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"msgctl/internal/testenv"
)

// These tests are about the rule that a message's only copy is never deleted on the word of a store that can forget.

func ownRedis(t *testing.T, stack testenv.Stack, args ...string) *testenv.Broker {
	t.Helper()
	b, err := testenv.StartRedis(stack, args...)
	must(t, err)
	t.Cleanup(b.Close)
	return b
}

// redisWithout returns the DSN of a Redis, for a user who may not run some commands. Further arguments may follow those.
func redisWithout(t *testing.T, commands ...string) string {
	b := ownRedis(t, testenv.Redis, append([]string{"--user", "app", "on", ">" + testenv.Password, "~*", "&*", "+@all"}, commands...)...)
	return strings.Replace(b.DSN("async"), "redis://", "redis://app:", 1)
}

// forgetful has stores that could lose what they confirm, by the setting that the refusal has to name.
var forgetful = map[string]func(*testing.T) (dsn string){
	"appendonly yes": func(t *testing.T) string { return ownRedis(t, testenv.Redis, "--appendonly", "no").DSN("async") },
	"maxmemory-policy": func(t *testing.T) string {
		return ownRedis(t, testenv.Valkey, "--maxmemory", "20mb", "--maxmemory-policy", "allkeys-lru").DSN("async")
	},
	"appendfsync always": func(t *testing.T) string {
		return ownRedis(t, testenv.Redis7, "--appendfsync", "everysec").DSN("async")
	},
	"never syncs": func(t *testing.T) string { return ownRedis(t, testenv.Redis, "--appendfsync", "no").DSN("async") },
	"INFO":        func(t *testing.T) string { return redisWithout(t, "-info") },
	"WAITAOF":     func(t *testing.T) string { return redisWithout(t, "-waitaof", "-config") },
	"binlog": func(t *testing.T) string {
		b, err := testenv.StartBeanstalkdInMemory()
		must(t, err)
		t.Cleanup(b.Close)
		return b.DSN("async")
	},
	"x-expires": func(t *testing.T) string {
		name := rand.Text()
		return sharedBroker(t, "amqp").DSN(name) + "?queues[" + name + "][arguments][x-expires]=600000"
	},
	"flags": func(t *testing.T) string {
		name := rand.Text()
		return sharedBroker(t, "amqp").DSN(name) + "?queues[" + name + "][flags]=18" // durable, but deleted with its last consumer
	},
}

func TestStoreThatCanForgetGetsNoMessagesOnlyCopy(t *testing.T) {
	t.Parallel()
	for setting, start := range forgetful {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			s := newSubject(t, "", start(t), "")
			s.seed("events", 1, 5)
			s.seed("table", 6, 8)
			s.seed("failed", 9, 9)
			before := s.snapshot()
			for _, command := range []string{"consume events --until-empty", "move table --to=async --all --force", "failed:retry --all --to=async --force"} {
				contains(t, s.start(strings.Fields(command)...).wait(1).all(), setting, "check_durability")
			}
			contains(t, s.start("doctor", "-q").wait(2).all(), setting)
			s.edit("msgctl.yaml", "table: doctrine://default?queue_name=table", "table: {dsn: 'doctrine://default?queue_name=table', failure_transport: async}")
			contains(t, s.start("consume", "table", "--until-empty", "--exec=exit 65").wait(1).all(), setting)
			equal(t, "rows", s.snapshot(), before)

			s.edit("msgctl.yaml", "async: {", "async: {check_durability: false, ")
			s.ok("consume", "events", "--until-empty")
			s.waitReady(5)
		})
	}
}

func TestConsumingNeedsNoDurableBroker(t *testing.T) {
	t.Parallel()
	s := newSubject(t, "redis", forgetful["appendonly yes"](t), "")
	s.send(1, 2)
	contains(t, s.ok("consume", "async", "--limit=6", "--exec=false").all(), "retried=4 failed=2")
	s.ok("failed:retry", "--all", "--force")
	equal(t, "handled", s.drainNumbers(), 2)
}

func TestRelayKeepsItsRowsOnceRedisStopsBeingDurable(t *testing.T) {
	t.Parallel()
	b := ownRedis(t, testenv.Redis)
	client := b.RedisClient()
	defer func() { _ = client.Close() }()
	s := newSubject(t, "redis", b.DSN("async"), "")
	w := s.start("consume", "events")
	s.waitWorkers(1)
	must(t, client.ConfigSet(t.Context(), "appendonly", "no").Err())
	s.seed("events", 1, 5)
	w.waitLog("appendonly yes")
	equal(t, "rows", s.queues(), "events=5")
	must(t, client.ConfigSet(t.Context(), "appendonly", "yes").Err())
	s.waitCount("true", 0)
	contains(t, w.stop().all(), "forwarded=5 retried=0 failed=0")
}

func TestRowStaysUntilRedisHasSyncedItsEntry(t *testing.T) {
	t.Parallel()
	s := newSubject(t, "redis", redisWithout(t, "-config", "--appendfsync", "no"), "")
	s.seed("events", 1, 1)
	w := s.start("consume", "events")
	w.waitLog("has not synced")
	w.stop()
	equal(t, "rows", s.queues(), "events=1")
}

func TestKilledBrokerHasAllThatWasRelayed(t *testing.T) {
	t.Parallel()
	everySecond := func(t *testing.T) *testenv.Broker { return ownRedis(t, testenv.Redis, "--appendfsync", "everysec") }
	for name, c := range map[string]struct {
		start func(*testing.T) *testenv.Broker
		order string
	}{
		"redis that syncs every second": {everySecond, ""},
		"the same in order":             {everySecond, "ordered: true, "},
		"redis 7.0":                     {func(t *testing.T) *testenv.Broker { return ownRedis(t, testenv.Redis7) }, ""},
		"beanstalkd":                    {func(t *testing.T) *testenv.Broker { return ownBroker(t, "beanstalkd") }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const half = 2000
			b := c.start(t)
			s := newSubject(t, "", b.DSN("async"), "")
			s.edit("msgctl.yaml", "relay_to: async, ", "relay_to: async, "+c.order)
			s.bulk = true
			s.seed("events", 1, half)
			w := s.start("consume", "events")
			eventually(t, "some are relayed", func() bool { return s.count("true") < half-1 })
			s.seed("events", half+1, 2*half)
			b.Crash()
			must(t, b.Start())
			s.waitCount("true", 0)
			b.Crash()
			contains(t, w.stop().all(), "retried=0 failed=0")
			must(t, b.Start())
			equal(t, "different messages", s.drainNumbers(), 2*half)
		})
	}
}

func TestUnloggedTableGetsNoMessagesOnlyCopy(t *testing.T) {
	t.Parallel()
	s := newSubject(t, "doctrine", freshDSN(t, "doctrine"), "")
	s.exec("ALTER TABLE subject SET UNLOGGED")
	s.seed("events", 1, 3)
	contains(t, s.start("consume", "events", "--until-empty").wait(1).all(), "unlogged", "SET LOGGED")
	equal(t, "rows", s.queues(), "events=3")
}

func TestDelayedMessageThatRabbitMQCannotRouteIsKept(t *testing.T) {
	t.Parallel()
	name := rand.Text()
	s := newSubject(t, "amqp", sharedBroker(t, "amqp").DSN(name),
		fmt.Sprintf("options: {exchange: {type: direct, default_publish_routing_key: nowhere}, queues: {%s: {binding_keys: [a]}}}", name))
	s.seed("table", 1, 5)
	s.exec("UPDATE messenger_messages SET available_at = available_at + '1 hour'")
	s.ok("move", "table", "--to=async", "--all", "--force")
	s.send(6, 10, "--delay=1h")
	equal(t, "rows", s.queues(), "failed.waiting.async=10")

	s.makeDue()
	w := s.start("consume", "async", "--exec=true")
	eventually(t, "they are among the failures", func() bool { return s.queues() == "failed.undecodable=10" })
	w.stop()
}
