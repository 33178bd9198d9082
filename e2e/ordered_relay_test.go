package e2e

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"syscall"
	"testing"
	"time"
)

// newOrderedRelay passes messages from the outbox "events" through "async" to the table "orders".
func newOrderedRelay(t *testing.T, dsn string) *project {
	t.Helper()
	p := emptyProject(t)
	p.setenv("ASYNC_DSN", dsn)
	return p.setUp(`
failure_transport: failed
transports:
  events: {dsn: 'doctrine://default?queue_name=events', relay_to: async, ordered: true, retry_strategy: {max_retries: 1, delay: 0}}
  async: {dsn: '%env(ASYNC_DSN)%', relay_to: orders, ordered: true, retry_strategy: {max_retries: 2, delay: 200}}
  orders: doctrine://default?queue_name=orders
  failed: doctrine://default?queue_name=failed`)
}

func eachOrderedRelay(t *testing.T, test func(t *testing.T, kind string, p *project)) {
	t.Parallel()
	for _, kind := range []string{"doctrine", "classic", "quorum", "redis", "sqs"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			dsn := freshDSN(t, kind)
			if kind == "sqs" {
				dsn = sharedBroker(t, kind).DSN(rand.Text() + ".fifo")
			}
			test(t, kind, newOrderedRelay(t, dsn))
		})
	}
}

// arrivals returns the numbers of the messages in "orders", in the order in which each first arrived.
func (p *project) arrivals() []int {
	return column[int](p, "SELECT (body::json->>'n')::int FROM messenger_messages WHERE queue_name = 'orders' GROUP BY 1 ORDER BY min(id)")
}

func numbers(from, to int) (list []int) {
	for n := from; n <= to; n++ {
		list = append(list, n)
	}
	return list
}

func TestOrderedRelaysKeepTheOrderThroughADeath(t *testing.T) {
	eachOrderedRelay(t, func(t *testing.T, kind string, p *project) {
		total := cmp.Or(map[string]int{"sqs": 60, "classic": 600, "quorum": 300}[kind], 2000)
		p.bulk = true
		p.seed("events", 1, total/2)
		killed := p.start("consume", "events", "async", quickDeath)
		eventually(t, "some have arrived", func() bool { return p.count("queue_name = 'orders'") > 0 })
		workers := []*process{p.start("consume", "events", "async", quickDeath), p.start("consume", "async", "events", quickDeath, "--concurrency=4")}
		p.seed("events", total/2+1, total)
		killed.signal(syscall.SIGKILL).wait(-1)
		eventually(t, "all have arrived", func() bool { return len(p.arrivals()) == total })
		for _, w := range workers {
			w.stop()
		}
		equal(t, "arrivals", p.arrivals(), numbers(1, total))
	})
}

func TestOrderedRelayTriesARefusedMessageAgainInItsPlace(t *testing.T) {
	eachOrderedRelay(t, func(t *testing.T, kind string, p *project) {
		// The table refuses 3 once, and 6 always.
		p.exec(`CREATE SEQUENCE tries; ALTER TABLE messenger_messages ADD CONSTRAINT picky
			CHECK (CASE WHEN queue_name <> 'orders' THEN true WHEN body = '{"n":3}' THEN headers LIKE '%Redelivery%' OR nextval('tries') > 2 ELSE body <> '{"n":6}' END)`)
		p.seed("events", 1, 9)
		w := p.start("consume", "events", "async")
		if kind == "doctrine" {
			p.waitCount("queue_name = 'failed'", 1)
		} else { // a broker keeps it first in line
			w.waitLog("it holds up its ordered transport")
			eventually(t, "stats raises the alarm", func() bool { return p.status("stats") == 2 })
			contains(t, p.findings(2), "undrained:problem", "is held up")
		}
		equal(t, "while it is held", p.arrivals(), numbers(1, 5))
		p.exec("ALTER TABLE messenger_messages DROP CONSTRAINT picky")
		if kind == "doctrine" {
			p.ok("failed:retry", "--all", "--force")
		}
		p.waitCount("queue_name = 'orders'", 9)
		eventually(t, "the alarm has ended", func() bool { return p.status("stats") == 0 })
		p.findings(0)
		w.stop()
		equal(t, "arrivals", p.arrivals(), numbers(1, 9))
	})
}

func TestOrderedBrokerGoesOnAfterAFailureIfTheSettingsSaySo(t *testing.T) {
	t.Parallel()
	p := newOrderedRelay(t, freshDSN(t, "redis"))
	p.edit("msgctl.yaml", "relay_to: orders, ordered: true", "relay_to: orders, ordered: {on_failure: continue}")
	p.exec(`ALTER TABLE messenger_messages ADD CHECK (queue_name <> 'orders' OR body <> '{"n":2}')`)
	p.seed("events", 1, 3)
	w := p.start("consume", "events", "async")
	eventually(t, "one has failed, and the others have arrived", func() bool { return p.queues() == "failed=1 orders=2" })
	w.stop()
}

func TestFailureInAnOrderedOutboxHoldsOnlyItsTarget(t *testing.T) {
	t.Parallel()
	p := newProject(t, `
failure_transport: failed
transports:
  outbox: {dsn: 'doctrine://default?queue_name=outbox', ordered: true, retry_strategy: {max_retries: 0}}
  near: {dsn: 'doctrine://default?queue_name=near', outbox: outbox}
  picky: {dsn: 'doctrine://default?queue_name=picky', outbox: outbox}
  failed: doctrine://default?queue_name=failed`)
	p.exec("ALTER TABLE messenger_messages ADD CONSTRAINT picky CHECK (queue_name <> 'picky' OR body NOT LIKE '%m-7-%')")
	p.symfony("send", "outbox", "--outbox=picky", "--count=20", "--id=m-{n}-")
	p.symfony("send", "outbox", "--outbox=near", "--count=20")
	p.ok("consume", "outbox", "--until-empty")
	equal(t, "rows", p.queues(), "failed=1 near=20 outbox=13 picky=6")

	p.exec("ALTER TABLE messenger_messages DROP CONSTRAINT picky")
	p.ok("failed:retry", "--all", "--force")
	p.ok("consume", "outbox", "--until-empty")
	equal(t, "order", column[int](p, `SELECT substring(body from 'm-(\d+)-')::int FROM messenger_messages WHERE queue_name = 'picky' ORDER BY id`), numbers(1, 20))
}

func TestKeyIsTheGroupOfAnSQSFIFOQueue(t *testing.T) {
	t.Parallel()
	p := newProject(t, fmt.Sprintf(`
transports:
  orders: {dsn: 'doctrine://default?queue_name=orders', relay_to: fifo, key: k, ordered: true}
  fifo: '%s'`, sharedBroker(t, "sqs").DSN(rand.Text()+".fifo")))
	p.sendKeyed("a1 a2 b3")
	p.ok("consume", "orders", "--until-empty")
	p.ok("consume", "fifo", "--limit=3", "--exec=exit 65") // a failure keeps its group in a note
	equal(t, "groups", column[string](p, `SELECT substring(headers from 'group\W+(\w+)') FROM messenger_messages ORDER BY body`), []string{"a", "a", "b"})
}

func TestOrderedRedisSaysWhoseMessageItWaitsFor(t *testing.T) {
	t.Parallel()
	dsn := freshDSN(t, "redis")
	p := newOrderedRelay(t, dsn)
	p.symfony("send", "async="+dsn, "--count=2")
	stock := p.startSymfony("consume", "async="+dsn, "--work=60000")
	eventually(t, "Symfony holds one", func() bool {
		return p.ok("stats", "async", "--format=json").transports()["async"]["in_flight"] == any(1.0)
	})
	stock.signal(syscall.SIGKILL).wait(-1)
	w := p.start("consume", "async", "--until-empty")
	w.waitLogTimes("holds an earlier message", 2)
	w.stop()
	equal(t, "rows", p.queues(), "")
}

func TestOrderedRelayStopsAtAnObstacleAmidItsBacklog(t *testing.T) {
	t.Parallel()
	for name, obstacle := range map[string]func(p *project) (waitAndRemove func()){
		"a locked row": func(p *project) func() {
			unlock := p.begin("SELECT FROM messenger_messages WHERE id = 2700 FOR UPDATE")
			return func() {
				p.waitCount("queue_name = 'orders'", 2699)
				unlock()
			}
		},
		"a commit that fails": func(p *project) func() {
			p.exec(`CREATE SEQUENCE tries; CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$
				BEGIN IF nextval('tries') <= 2 THEN RAISE 'no room' USING ERRCODE = 'disk_full'; END IF; RETURN NULL; END $$;
				CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON messenger_messages INITIALLY DEFERRED
				FOR EACH ROW WHEN (NEW.queue_name = 'orders' AND NEW.body = '{"n":2700}') EXECUTE FUNCTION refuse()`)
			return func() {
				eventually(p.t, "the third try", func() bool { return p.number("SELECT last_value FROM tries") >= 3 })
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, `transports: {events: {dsn: 'doctrine://default?queue_name=events', relay_to: orders, ordered: true}, orders: 'doctrine://default?queue_name=orders'}`)
			p.seed("events", 1, 5000)
			waitAndRemove := obstacle(p)
			w := p.start("consume", "events")
			waitAndRemove()
			p.waitCount("queue_name = 'events'", 0)
			w.stop()
			equal(t, "arrivals", p.arrivals(), numbers(1, 5000))
			equal(t, "rows", p.queues(), "orders=5000")
		})
	}
}

func TestOrderedRelayKeepsTheOrderOfMessagesOfAllSizes(t *testing.T) {
	t.Parallel()
	p := newProject(t, `transports: {events: {dsn: 'doctrine://default?queue_name=events', relay_to: orders, ordered: true}, orders: 'doctrine://default?queue_name=orders'}`)
	p.bulk = true
	p.seed("events", 1, 4000)
	p.exec(`UPDATE messenger_messages SET body = body || repeat(' ', CASE WHEN id = 3000 THEN 3000000 WHEN id > 1000 THEN id::int * 7919 % 12000 ELSE 0 END)`)
	p.ok("consume", "events", "--until-empty")
	equal(t, "arrivals", p.arrivals(), numbers(1, 4000))
	equal(t, "rows", p.queues(), "orders=4000")
}

func TestLimitsAndFlagsOnlyCapARelay(t *testing.T) {
	t.Parallel()
	const total = 2000
	for name, c := range map[string]struct {
		settings, flag string
		arrive, most   int // in all, and in one transaction
	}{
		"a limit":         {"ordered: true", "--limit=1234", 1234, total},
		"a fetch size":    {"ordered: true", "--fetch-size=100", total, 100},
		"a failure limit": {"ordered: true", "--failure-limit=1", total, total},
		"a rate":          {"ordered: true, limits: {rate: 100000/s}", "-v", total, total},
		"a concurrency":   {"ordered: true, limits: {concurrency: 50}", "-v", total, 50},
		"a key":           {"ordered: true, key: k", "--limit=1234", 1234, total},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, `transports: {events: {dsn: 'doctrine://default?queue_name=events', relay_to: orders, `+c.settings+`}, orders: 'doctrine://default?queue_name=orders'}`)
			p.seed("events", 1, total)
			p.exec(`UPDATE messenger_messages SET body = replace(body, '{', '{"k":1,')`)
			p.ok("consume", "events", "--until-empty", c.flag)
			equal(t, "arrivals", p.arrivals(), numbers(1, c.arrive))
			sizes := column[int](p, "SELECT count(*)::int FROM messenger_messages WHERE queue_name = 'orders' GROUP BY xmin::text ORDER BY 1 DESC")
			equal(t, fmt.Sprintf("%d transactions of up to %d messages are few and within the cap", len(sizes), sizes[0]), len(sizes) < 100 && sizes[0] <= c.most, true)
		})
	}
}

func TestRelayKeepsToItsRate(t *testing.T) {
	t.Parallel()
	p := newProject(t, `transports: {events: {dsn: 'doctrine://default?queue_name=events', relay_to: orders, ordered: true, limits: {rate: 300/h}}, orders: 'doctrine://default?queue_name=orders'}`)
	p.seed("events", 1, 1000)
	first, second := p.start("consume", "events"), p.start("consume", "events")
	eventually(t, "the rate is used up", func() bool { return p.count("queue_name = 'orders'") >= 290 })
	time.Sleep(time.Second) // in which both look again
	first.stop()
	second.stop()
	arrivals := p.arrivals()
	equal(t, "arrivals", arrivals, numbers(1, min(len(arrivals), 300)))
}
