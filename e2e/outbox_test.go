package e2e

import (
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"msgctl/internal/testenv"
)

const dbOutbox = "db_outbox: 'doctrine://default?queue_name=db_outbox'"

func TestEachCommittedOrderHasOneEffectThroughTheOutboxAndTheInbox(t *testing.T) {
	t.Parallel()
	const orders = 300
	p := newTrial(t, testenv.Symfony)
	p.configure(`framework: {messenger: {routing: {App\Trial\Order: orders}, transports: {orders: '` + freshDSN(t, "amqp") + `', ` + dbOutbox + `}}}`)
	p.own("transports:\n  orders:\n    outbox: db_outbox\n    inbox: true\n")
	p.exec("CREATE TABLE orders (n text)")
	p.ok("setup-transports")
	p.script(fmt.Sprintf(`for ($n = 1; $n <= %d; ++$n) {
		$db->beginTransaction();
		$db->insert('orders', ['n' => $n]);
		$bus->dispatch(new App\Trial\Order('record', "$n"));
		$n %% 3 ? $db->commit() : $db->rollBack();
	}`, orders))
	equal(t, "rows", p.queues(), "db_outbox=200")

	p.stallDeletes()(p.start("consume", "db_outbox", quickDeath, "--fetch-size=50"))
	for range 3 {
		before := p.effectCount()
		w := p.start("consume", "orders", "db_outbox", quickDeath, "--concurrency=2", "--fetch-size=5")
		eventually(t, "it has made progress", func() bool { return p.effectCount() >= min(before+10, 200) })
		w.signal(syscall.SIGKILL).waitFailure()
	}
	w := p.start("consume", "orders", "db_outbox", quickDeath)
	p.waitCount("true", 0)
	eventually(t, "all have their effect", func() bool { return p.effectCount() >= 200 })
	w.stop()
	p.ok("consume", "orders", "--until-empty")
	equal(t, "effects", p.effects(), column[string](p, "SELECT n FROM orders ORDER BY 1"))
}

func TestOutboxPassesOnAllThatItsTargetNeeds(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p, name := newTrial(t, stack), rand.Text()
		p.class("Zipped", `final class Zipped implements M::Transport\Serialization\SerializerInterface {
			public function decode(array $encodedEnvelope): M::Envelope { return unserialize(gzuncompress($encodedEnvelope['body'])); }
			public function encode(M::Envelope $envelope): array {
				return ['body' => gzcompress(serialize($envelope->withoutStampsOfType(M::Stamp\NonSendableStampInterface::class)))];
			} }`)
		p.configure(`services: {App\More\Zipped: ~}`)
		p.transports(dbOutbox + `, now: 'sync://', rabbit: {dsn: '` + sharedBroker(t, "amqp").DSN(name) + `', serializer: App\More\Zipped,
			options: {exchange: {type: direct}, queues: {` + name + `: {binding_keys: [eu]}}}}`)
		p.own("\ufefftransports:\r\n  json: {outbox: db_outbox}\r\n  custom: {outbox: db_outbox}\r\n  now: {outbox: db_outbox}\r\n  rabbit: {outbox: db_outbox}\r\n" +
			"when@prod:\r\n  transports:\r\n    high: {outbox: db_outbox}\r\n    medium: {outbox: 'doctrine://default?queue_name=own'}\r\n")
		if stack == testenv.Symfony || stack == testenv.Symfony81 {
			p.signJobs()
		}
		p.ok("setup-transports")
		p.script(`foreach (['json', 'custom', 'high', 'now'] as $name) $bus->dispatch(new Job("ok $name"), [new PriorityStamp($name)]);
			$bus->dispatch(new Job('once'), [new PriorityStamp('json')]);
			$bus->dispatch(new Job('dispatch'), [new PriorityStamp('low')]);
			$bus->dispatch(new Job('ok delayed'), [new PriorityStamp('high'), new M::Stamp\DelayStamp(3600000)]);
			$bus->dispatch(new Job('ok rabbit'), [new PriorityStamp('rabbit'), new M::Bridge\Amqp\Transport\AmqpStamp('eu', 0, ['correlation_id' => 'c'])]);`)
		p.ok("send", "--transport=custom", `--type=App\Trial\Job`, `{"do": "ok sent"}`)
		p.ok("consume", "low", "--until-empty")
		equal(t, "rows", p.queues(), "db_outbox=8 own=1")
		contains(t, p.ok("consume", "db_outbox", "medium.outbox", "--until-empty").all(), "handled=0 forwarded=8 retried=0 failed=0 set_aside=0")
		p.makeDue()
		p.ok("consume", "db_outbox", "--until-empty")
		equal(t, "rows", p.queues(), "custom=2 high=3 json=2 medium=1")
		equal(t, "rows with a note of the outbox", p.count("headers LIKE '%X-Msgctl%'"), 0)

		d := take(t, rabbitChannel(t), name)
		equal(t, "the broker's message", fmt.Sprint(d.RoutingKey, d.CorrelationId, d.Body[0], d.MessageId == ""), fmt.Sprint("eu", "c", uint8('x'), true))
		// Symfony's own worker reads them all, and its retry does not pass through the outbox.
		p.setenv("UNTIL_EMPTY", "1")
		p.console(append([]string{"messenger:consume", "--sleep=0"}, allTransports...)...)
		equal(t, "rows", p.queues(), "")
		p.expectRuns(map[string]int{
			"ok json": 1, "ok custom": 1, "ok high": 1, "ok now": 1, "once": 2, "dispatch": 1, "ok delayed": 1, "ok sent": 1, "ok child": 1, "ok after": 1,
			"batch ok inline": 1,
		})
	})
}

func TestOutboxTakesMessagesWhileItsTargetIsDown(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony)
	p.configure(`framework: {messenger: {routing: {App\Trial\Order: orders}, transports: {orders: 'redis://127.0.0.1:1/orders', ` + dbOutbox + `}}}`)
	p.own("transports: {orders: {outbox: db_outbox}}")
	p.script(`$bus->dispatch(new App\Trial\Order('record', ''));`)
	equal(t, "rows", p.queues(), "db_outbox=1")
}

func TestRelayHasTheApplicationConvertForItsTarget(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.own("transports: {high: {relay_to: json}, medium: {relay_to: custom}}")
		p.dispatch("high:ok 1", "medium:ok 2", "high:ok 3")
		p.symfony("send", "high", "--class=rich") // which the application lacks
		p.exec(`UPDATE messenger_messages SET headers = '{"message_id":"m' || id || '"}'`)
		contains(t, p.ok("consume", "high", "medium", "--until-empty").all(), "forwarded=3 retried=2 failed=0 set_aside=1")
		equal(t, "JSON", column[string](p, "SELECT body || (headers::json->>'message_id') FROM messenger_messages WHERE queue_name = 'json' ORDER BY 1"),
			[]string{`{"do":"ok 1"}m1`, `{"do":"ok 3"}m3`})
		contains(t, p.ok("consume", "json", "custom", "--until-empty").all(), "handled=3 ")
	})
}

func TestSymfonysCommandsNeverHandleWhatOnlyTheRelayCanForward(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.setenv("UNTIL_EMPTY", "1")
		p.transports(dbOutbox + ", events: {dsn: 'doctrine://default?queue_name=events', retry_strategy: {max_retries: 0}}")
		p.transports("db_outbox: {retry_strategy: {max_retries: 0}}")
		p.own("transports: {high: {outbox: db_outbox}, json: {outbox: db_outbox}, events: {relay_to: high}, low: {inbox: true}}")
		p.dispatch("high:ok 1", "json:ok 2", "events:ok 3")
		refused := func(args ...string) {
			t.Helper()
			before := p.queues()
			contains(t, strings.Join(strings.Fields(p.launch("", "php", append([]string{"bin/console"}, args...)...).waitFailure().all()), " "), "msgctl")
			equal(t, "rows", p.queues(), before)
			equal(t, "runs", len(p.lines("runs")), 0)
			equal(t, "rows that are left claimed", p.count("delivered_at IS NOT NULL"), 0)
		}
		refused("messenger:consume", "db_outbox")
		refused("messenger:consume", "low", "events")
		if stack == testenv.Symfony || stack == testenv.Symfony81 {
			refused("messenger:consume", "--all")
		}
		contains(t, p.console("messenger:consume", "low", "--sleep=0").all(), `ignores the setting "inbox"`)

		p.exec("ALTER TABLE messenger_messages ADD CONSTRAINT closed CHECK (queue_name NOT IN ('high', 'json'))")
		p.ok("consume", "db_outbox", "events", "--until-empty")
		equal(t, "rows", p.queues(), "failed.undecodable=1 failed=2")
		for _, id := range column[string](p, "SELECT id::text FROM messenger_messages WHERE queue_name = 'failed'") {
			refused("messenger:failed:retry", "--force", id)
		}
		p.exec("ALTER TABLE messenger_messages DROP CONSTRAINT closed")
		p.ok("failed:retry", "--all", "--force")
		p.ok("consume", "events", "--until-empty")
		equal(t, "rows", p.queues(), "db_outbox=2 high=1")

		// The way out: the key goes, and the outbox is drained.
		must(t, os.Remove(p.dir+"/msgctl.yaml"))
		contains(t, p.start("consume", "db_outbox", "--until-empty").wait(1).all(), "cache:clear")
		p.recompile()
		refused("messenger:consume", "db_outbox")
		contains(t, p.ok("consume", "db_outbox", "--until-empty").all(), "handled=0 forwarded=2")
		contains(t, p.drainBridged().all(), "handled=3 ")
	})
}

func TestOutboxThatTheApplicationWouldMissIsReported(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony)
	p.configure(`framework: {messenger: {routing: {App\Trial\Order: orders}, transports: {orders: '` + freshDSN(t, "redis") + `', ` + dbOutbox + `}}}`)
	p.ok("setup-transports")
	p.write("msgctl.yaml", "transports: {orders: {outbox: db_outbox}}")
	contains(t, p.start("consume", "db_outbox", "--until-empty").wait(1).all(), `transport "orders" has the outbox "db_outbox"`, "cache:clear")
	contains(t, p.findings(2), "cache:clear")

	p.own("transports: {db_outbox: {relay_to: orders}}")
	contains(t, p.findings(2), `App\Trial\Order is routed to "orders" past its outbox`)

	p.own("transports: {orders: {outbox: missing}}")
	contains(t, p.launch("", "php", "bin/console", "list").waitFailure().all(), "missing")

	p.own("")
	for _, key := range []string{"outbox: db_outbox", "inbox: true"} {
		p.write("config/packages/zone.yaml", "framework: {messenger: {transports: {orders: {"+key+"}}}}")
		p.recompile()
		contains(t, p.start("setup-transports").wait(1).all(), "zone.yaml", "move it to transports.orders in msgctl.yaml")
	}
}
