package e2e

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"msgctl/internal/testenv"
)

func eachBroker(t *testing.T, test func(t *testing.T, kind string)) {
	t.Parallel()
	for _, kind := range []string{"amqp", "redis", "sqs", "beanstalkd"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
}

// drainNumbers handles all that async has, and returns how many different messages that was.
func (s *subject) drainNumbers() int {
	s.t.Helper()
	s.ok("consume", "async", "--until-empty", "--worker", s.phpWorker(`fwrite($ledger ??= fopen('ledger', 'a'), "$n {$m['message_id']} {$m['attempt']}\n");`))
	return len(slices.Compact(sorted(s.lines("ledger"))))
}

func TestBrokerOutageLosesNothingAndSpendsNoRetry(t *testing.T) {
	eachBroker(t, func(t *testing.T, kind string) {
		total, outage := scaled(4_000, 50_000), scaled(3*time.Second, 30*time.Second)
		b := ownBroker(t, kind)
		s := newSubject(t, kind, b.DSN("orders"), "")
		s.bulk = true
		s.seed("events", 1, total)
		relay := s.start("consume", "events", "--fetch-size=100")
		consumer := s.start("consume", "async", quickDeath, "--fetch-size=10", "--worker", s.phpWorker(`note('ledger', "$n {$m['message_id']} {$m['attempt']}"); usleep(1000);`))
		s.waitLines("ledger", 1)
		unlock := s.begin("SELECT FROM messenger_messages ORDER BY id DESC LIMIT 500 FOR UPDATE") // so that some are left
		b.Stop()
		unlock()
		relay.waitLog("waiting for the target")
		s.seed("events", total+1, total+500)
		contains(t, s.start("stats", "async").wait(1).all(), "cannot reach")
		time.Sleep(outage)
		if lines := len(splitLines(relay.stderr.String())); lines > int(outage.Seconds())+30 {
			t.Errorf("%d lines of log", lines)
		}
		must(t, b.Start())

		s.waitCount("true", 0)
		before := len(s.lines("ledger"))
		s.waitLines("ledger", before+20)
		for _, w := range []*process{relay, consumer} {
			contains(t, w.stop().all(), "retried=0 failed=0 set_aside=0")
		}
		eventually(t, "all have arrived, each with one id", func() bool { return s.drainNumbers() == total+500 })

		if kind == "amqp" {
			blockedBrokerLosesNothing(t, s, b)
		}
	})
}

func blockedBrokerLosesNothing(t *testing.T, s *subject, b *testenv.Broker) {
	s.write("ledger", "")
	s.send(1, 10)
	must(t, b.Rabbitmqctl("set_vm_memory_high_watermark", "0"))
	s.seed("events", 11, 1000)
	relay := s.start("consume", "events")
	relay.waitLog("blocks publishers")
	equal(t, "handled meanwhile", s.drainNumbers(), 10)
	equal(t, "rows", s.queues(), "events=990")
	must(t, b.Rabbitmqctl("set_vm_memory_high_watermark", "0.4"))
	s.waitCount("true", 0)
	contains(t, relay.stop().all(), "retried=0 failed=0")
	equal(t, "arrived", s.drainNumbers(), 1000)
}

func TestRelayKilledBeforeItsDeleteRepeatsTheSameID(t *testing.T) {
	eachBroker(t, func(t *testing.T, kind string) {
		s := newSubject(t, kind, freshDSN(t, kind), "")
		s.seed("events", 1, 20)
		for range 3 {
			s.stallDeletes()(s.start("consume", "events", "--fetch-size=20"))
		}
		s.ok("consume", "events", "--until-empty")
		equal(t, "different messages", s.drainNumbers(), 20)
		// A busy relay may delete before it has forwarded all that it holds, so only the first message is sure to be repeated.
		first := slices.DeleteFunc(s.lines("ledger"), func(line string) bool { return !strings.HasPrefix(line, "1 ") })
		equal(t, "deliveries of the first", len(first), 4)
	})
}

func TestFullQueueMakesTheOutboxWait(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]string{
		"amqp that drops":   "{queues: {NAME: {arguments: {x-max-length: 30}}}}",
		"amqp that rejects": "{queues: {NAME: {arguments: {x-max-length-bytes: 250, x-overflow: reject-publish}}}}",
		"redis":             "{stream_max_entries: 30}",
		"redis that keeps":  "{stream_max_entries: 30, delete_after_ack: false}",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			kind := strings.Fields(name)[0]
			s := newSubject(t, kind, freshDSN(t, kind), "options: "+strings.ReplaceAll(options, "NAME", rand.Text()))
			s.seed("events", 1, 70)
			relay := s.start("consume", "events", "--fetch-size=70")
			relay.waitLog("see that its consumers run")
			eventually(t, "all have arrived", func() bool { return s.drainNumbers() == 70 })
			equal(t, "deliveries", len(s.lines("ledger")), 70)
			contains(t, relay.stop().all(), "forwarded=70 retried=0 failed=0")
		})
	}
}

func TestBrokersSpeakTLSAndNameEachMistake(t *testing.T) {
	t.Parallel()
	for kind, caOption := range map[string]string{"amqp": "?cacert=", "redis": "?ssl[cafile]="} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			b, name := sharedBroker(t, kind), rand.Text()
			secure := strings.Replace(b.DSNAt(b.TLSPort, name), "://", "s://", 1)
			s := newSubject(t, kind, secure+caOption+b.CAFile, "")
			s.send(1, 3)
			equal(t, "arrived", s.drainNumbers(), 3)

			for _, c := range [][2]string{
				{secure, "certificate"},
				{secure + caOption + "nope.pem", "cannot read a certificate"},
				{strings.Replace(b.DSN(name), testenv.Password, testenv.Password+"x", 1), "refused the login"},
				{b.DSN(name + "x"), "run msgctl setup-transports"},
				{b.DSN(name + "x"), "run msgctl setup-transports"}, // so nothing was declared
			} {
				s.setenv("ASYNC_DSN", c[0])
				for _, args := range [][]string{{"stats", "async"}, {"consume", "async", "--exec=true"}} {
					said := s.start(args...).wait(1).all()
					contains(t, said, c[1])
					equal(t, "shows the password", strings.Contains(said, testenv.Password), false)
				}
			}
			s.start("setup-transports", "--check").wait(2)
		})
	}
}

func TestSilentBrokerIsWaitedOutAndSIGTERMWorks(t *testing.T) {
	eachBroker(t, func(t *testing.T, kind string) {
		b := sharedBroker(t, kind)
		proxy, err := testenv.StartProxy(b.Port)
		must(t, err)
		t.Cleanup(proxy.Close)
		s := newSubject(t, kind, b.DSNAt(proxy.Port, rand.Text()), "")
		w := s.start("consume", "events", "async", "table", "--exec", "cat >> seen")
		s.seed("events", 1, 1)
		s.waitLines("seen", 1)
		proxy.SetSilent(true)
		s.seed("events", 2, 2)
		newcomer := s.start("stats", "async")
		w.waitLog("no answer in time")
		contains(t, newcomer.wait(1).all(), "no answer in time")
		s.seed("table", 3, 30) // one claim for each ten seconds would not get through these
		s.waitLines("seen", 29)
		proxy.SetSilent(false)
		eventually(t, "the second has arrived", func() bool { return slices.Contains(s.lines("seen"), `{"n":2}`) })
		proxy.SetSilent(true)
		contains(t, w.signal(syscall.SIGTERM).wait(0).all(), "retried=0 failed=0")
	})
}

func TestShopGoesThroughRabbitMQAndTheInboxToOneEffect(t *testing.T) {
	t.Parallel()
	p := emptyProject(t)
	p.copyShop()
	p.setenv("ORDERS_DSN", freshDSN(t, "amqp"))
	p.edit("config/packages/messenger.yaml", "        routing:", "            events: 'doctrine://default?queue_name=events'\n            orders: '%env(ORDERS_DSN)%'\n        routing:")
	p.edit("config/packages/messenger.yaml", "OrderPlaced: high", "OrderPlaced: events")
	p.write("msgctl.yaml", "transports: {events: {relay_to: orders}, orders: {inbox: true}}")
	p.launch("", server.Program("psql"), "-qf", "schema.sql", server.URL(p.database)).wait(0)
	p.ok("setup-transports")
	p.ok("setup-bridge")
	p.console("app:order", "a@example.com", "4200")

	p.stallDeletes()(p.start("consume", "events"))
	contains(t, p.ok("consume", "events", "orders", "high", "medium", "low", "--until-empty").all(), "handled=4 forwarded=1", "duplicates=1")
	equal(t, "points and mail", fmt.Sprint(p.number("SELECT sum(points) FROM points"), p.number("SELECT count(*) FROM sent_mail")), "42 3")
}
