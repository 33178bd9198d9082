package e2e

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"msgctl/internal/testenv"
)

var brokerKinds = map[string]func() (*testenv.Broker, error){
	"amqp":       testenv.StartRabbitMQ,
	"sqs":        testenv.StartSQS,
	"beanstalkd": testenv.StartBeanstalkd,
	"redis":      func() (*testenv.Broker, error) { return testenv.StartRedis(testenv.Redis) },
	"valkey":     func() (*testenv.Broker, error) { return testenv.StartRedis(testenv.Valkey) },
}

// sharedBrokers starts each on first use. Tests keep apart by the names of their queues.
var sharedBrokers = func() map[string]func() (*testenv.Broker, error) {
	shared := map[string]func() (*testenv.Broker, error){}
	for kind, start := range brokerKinds {
		shared[kind] = sync.OnceValues(func() (*testenv.Broker, error) {
			b, err := start()
			startedBrokers.Store(b, err)
			return b, err
		})
	}
	return shared
}()

var startedBrokers sync.Map

func closeBrokers() {
	for b, err := range startedBrokers.Range {
		if err == nil {
			b.(*testenv.Broker).Close()
		}
	}
}

func sharedBroker(t *testing.T, kind string) *testenv.Broker {
	t.Helper()
	b, err := sharedBrokers[kind]()
	must(t, err)
	return b
}

func ownBroker(t *testing.T, kind string) *testenv.Broker {
	t.Helper()
	b, err := brokerKinds[kind]()
	must(t, err)
	t.Cleanup(b.Close)
	return b
}

func freshDSN(t *testing.T, kind string) string {
	t.Helper()
	if kind == "doctrine" {
		return "doctrine://default?table_name=subject"
	}
	name := rand.Text()
	if kind == "quorum" || kind == "classic" {
		return sharedBroker(t, "amqp").DSN(name) + "?queues[" + name + "][arguments][x-queue-type]=" + kind
	}
	return sharedBroker(t, kind).DSN(name)
}

// subject is a project whose transport "async" is of the kind under test, with the outbox "events".
type subject struct {
	*project
	kind, dsn string
}

func newSubject(t *testing.T, kind, dsn, settings string) *subject {
	t.Helper()
	p := emptyProject(t)
	p.setenv("ASYNC_DSN", dsn)
	return &subject{p.setUp(`
failure_transport: failed
transports:
  async: {dsn: '%env(ASYNC_DSN)%', retry_strategy: {max_retries: 2, delay: 0}, ` + settings + `}
  events: {dsn: 'doctrine://default?queue_name=events', relay_to: async, retry_strategy: {max_retries: 1, delay: 0}}
  table: doctrine://default?queue_name=table
  failed: doctrine://default?queue_name=failed`), kind, dsn}
}

func eachTransport(t *testing.T, test func(*testing.T, *subject)) {
	t.Parallel()
	for _, kind := range append(slices.Collect(maps.Keys(brokerKinds)), "quorum", "doctrine") {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, newSubject(t, kind, freshDSN(t, kind), ""))
		})
	}
}

// send adds the JSON messages {"n":from} to {"n":to}.
func (s *subject) send(from, to int, flags ...string) {
	s.t.Helper()
	var lines strings.Builder
	for n := from; n <= to; n++ {
		fmt.Fprintf(&lines, "{\"n\":%d}\n", n)
	}
	s.launch(lines.String(), tools.Fast, append([]string{"send", "--transport=async", "--type=app.ping"}, flags...)...).wait(0)
}

func (s *subject) stats() object {
	return s.ok("stats", "async", "--format=json").transports()["async"]
}

// waitReady waits until so many are ready, and nothing else is known to be there.
func (s *subject) waitReady(n int) {
	s.t.Helper()
	eventually(s.t, fmt.Sprint(n, " are ready"), func() bool {
		got := s.stats()
		return got["ready"] == any(float64(n)) && (got["in_flight"] == nil || got["in_flight"] == any(0.0))
	})
}

func TestTransportSettlesEachVerdict(t *testing.T) {
	eachTransport(t, func(t *testing.T, s *subject) {
		s.ok("setup-transports", "--check")
		s.send(1, 4)
		s.waitReady(4)
		worker := s.phpWorker(`note('attempts', "$n {$m['attempt']}"); note("id$n", $m['message_id']);
			if (!file_exists('mended')) $reply['result'] = [1 => 'ack', 'retry', 'fail', 'ack'][$n];
			if ($n === 4) $reply['dispatch'] = [['type' => 'part', 'payload' => ['n' => 1], 'transport' => 'async'], ['type' => 'part', 'transport' => 'table']];`)
		said := s.ok("consume", "async", "--until-empty", "--worker", worker).all()
		equal(t, "attempts", s.attempts(), "1 1, 1 1, 2 1, 2 2, 2 3, 3 1, 4 1")
		equal(t, "rows", s.queues(), "failed=2 table=1")
		s.waitReady(0)

		s.write("mended", "")
		said += s.ok("failed:retry", "--all", "--force").all()
		s.waitReady(2)
		contains(t, s.ok("consume", "async", "--until-empty", "--worker", worker).all(), "handled=2")
		equal(t, "ids through retries and the failure transport", len(slices.Compact(s.lines("id2"))), 1)
		equal(t, "rows", s.queues(), "table=1")
		said += s.ok("config").all() + s.ok("config", "--format=json").all() + s.ok("stats").all()
		equal(t, "shows the password", strings.Contains(said, testenv.Password), false)
	})
}

func TestTransportServesDelaysAndIsNeverEarly(t *testing.T) {
	eachTransport(t, func(t *testing.T, s *subject) {
		w := s.start("consume", "async", "--worker", s.phpWorker(`note('seen', "{$m['attempt']} ".microtime(true));
			$reply += ['delay_ms' => 1500]; $reply['result'] = [1 => 'unavailable', 'retry', 'ack'][count(file('seen'))];`))
		last := float64(time.Now().UnixMilli()) / 1000
		s.send(1, 1, "--delay=1.5")
		s.waitLines("seen", 3)
		for i, line := range s.lines("seen") {
			var attempt int
			var at float64
			_, _ = fmt.Sscan(line, &attempt, &at)
			equal(t, "attempt", attempt, max(i, 1))
			equal(t, fmt.Sprint("run ", i, " waited for its delay"), at-last >= 1.5, true)
			last = at
		}
		w.stop()
		s.waitReady(0)
	})
}

func TestTransportKeepsItsPlaceInTheOrder(t *testing.T) {
	eachTransport(t, func(t *testing.T, s *subject) {
		s.seed("table", 1, 20)
		s.send(1, 20)
		s.waitReady(20)
		worker := s.phpWorker(`note('seen', $m['transport']);`)
		s.ok("consume", "async", "table", "--until-empty", "--worker", worker)
		equal(t, "order", slices.Compact(s.lines("seen")), []string{"async", "table"})

		// The poll is an hour away, so only the transport's own signal can deliver.
		w := s.start("consume", "table", "async", "--sleep=3600", "--worker", worker)
		s.waitWorkers(1)
		s.send(1, 1)
		s.waitLines("seen", 41)
		s.ok("pause", "async")
		w.waitLog("paused")
		s.send(2, 2)
		s.seed("table", 1, 1)
		s.waitLines("seen", 42)
		equal(t, "paused", s.stats()["paused"], any(true))
		s.ok("resume", "async")
		s.waitLines("seen", 43)
		equal(t, "order around a pause", s.lines("seen")[41:], []string{"table", "async"})
		s.ok("stop-workers", "async")
		w.wait(0)
	})
}

func TestTransportSurvivesAStopAndADeath(t *testing.T) {
	eachTransport(t, func(t *testing.T, s *subject) {
		s.send(1, 5)
		s.waitReady(5)
		w := s.start("consume", "async", "--fetch-size=5", "--exec", gated)
		s.waitLines("started", 1)
		w.signal(syscall.SIGTERM).waitLog("stopping")
		s.write("go", "")
		w.wait(0)
		s.waitReady(4)

		dead := s.start("consume", "async", quickDeath, "--fetch-size=4", "--exec", "cat >> started; sleep 600")
		s.waitLines("started", 2)
		survivor := s.start("consume", "async", quickDeath, "--exec", "echo $(cat) $MESSAGE_ATTEMPT >> again")
		eventually(t, "the survivor has run for longer than a lease", func() bool {
			return s.number("SELECT count(*) FROM msgctl.workers WHERE seen_at - started_at > '4s'") == 2
		})
		equal(t, "taken from a living worker", slices.ContainsFunc(s.lines("again"), func(line string) bool { return strings.HasPrefix(line, s.lines("started")[1]) }), false)
		dead.signal(syscall.SIGKILL).wait(-1)
		s.waitLines("again", 4)
		contains(t, survivor.stop().all(), "handled=4")
		s.waitReady(0)
	})
}

func TestTransportWorksWithTheInbox(t *testing.T) {
	eachTransport(t, func(t *testing.T, s *subject) {
		s.edit("msgctl.yaml", "delay: 0}, ", "delay: 0}, inbox: true")
		s.exec("CREATE TABLE effects (effect text)")
		s.send(1, 1, "--id=same")
		s.send(2, 2, "--id=same")
		s.symfony("send", "async="+s.dsn)
		s.waitReady(3)
		s.ok("consume", "async", "--until-empty", "--sql=INSERT INTO effects VALUES (@message_id)")
		s.waitReady(0)
		if s.kind == "doctrine" { // a row has an identity of its own
			equal(t, "effects", s.effectCount(), 2)
			return
		}
		equal(t, "effects", s.effects(), []string{"same"})
		contains(t, s.failures()[0]["error"].(string), "it has no message id")
	})
}

func TestTransportSetsAsideWhatItCannotRead(t *testing.T) {
	eachTransport(t, func(t *testing.T, s *subject) {
		s.insert("failed", "not a message", "[]")
		s.ok("failed:retry", "1", "--to=async", "--force")
		s.send(1, 1)
		s.waitReady(2)
		contains(t, s.ok("consume", "async", "--until-empty", "--exec=true").all(), "handled=1", "set_aside=1")
		equal(t, "kept", column[string](s.project, "SELECT queue_name || ' ' || body FROM messenger_messages"), []string{"failed.undecodable not a message"})
		s.waitReady(0)
	})
}

func TestTransportExchangesMessagesWithSymfony(t *testing.T) {
	eachTransport(t, func(t *testing.T, s *subject) {
		async := "async=" + s.dsn
		if s.kind == "doctrine" {
			async += "&use_notify=false"
		}
		for _, serializer := range []string{"--serializer=php", "--serializer=json"} {
			symfony := func(args ...string) []object {
				return s.symfony(slices.Concat([]string{"consume", async, serializer, "--limit=1", "--sleep=0.05"}, args)...).records()
			}
			// Its delay of an hour is served in the outbox, and not again.
			s.symfony("send", "events", serializer, "--class=rich", "--delay=3600000")
			s.makeDue()
			s.ok("consume", "events", "--until-empty")
			equal(t, "what we relay", symfony()[0]["properties"].(object)["shipping"].(object)["street"], any("1 rue de l'Église"))

			// Symfony delays it, fails once, and so do we. Then Symfony handles it.
			s.symfony("send", async, serializer, "--class=email", "--delay=1000")
			symfony("--handler=throw", "--retry-delay=1000")
			got := s.ok("consume", "async", "--limit=1", "--worker", s.phpWorker(`echo json_encode($m), "\n"; $reply = ['id' => $m['id'], 'result' => 'retry', 'delay_ms' => 1000];`))
			contains(t, got.stderr.String(), `"attempt":2`, `"subject":"It's \"shipped\"`)
			// A retry that waits in PostgreSQL needs a worker to send it back, and a paused one does that too.
			s.ok("pause", "async")
			paused := s.start("consume", "async", "--exec=false")
			equal(t, "retries that Symfony sees", symfony()[0]["retry_count"], any(2.0))
			s.waitCount("true", 0)
			paused.stop()
			s.ok("resume", "async")
			s.waitReady(0)
		}
		equal(t, "rows", s.queues(), "")
	})
}
