package e2e

import (
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	rabbit "github.com/rabbitmq/amqp091-go"
)

// withQueue is a subject on RabbitMQ whose one queue has these arguments.
func withQueue(t *testing.T, arguments, options string) (s *subject, queue string) {
	queue = rand.Text()
	return newSubject(t, "amqp", sharedBroker(t, "amqp").DSN(queue), fmt.Sprintf("options: {queues: {%s: {arguments: {%s}}}, %s}", queue, arguments, options)), queue
}

// downUntilUp is an exec handler whose service is unavailable until there is a file named "up".
const downUntilUp = `--exec=cat >> tries; [ -e up ] || exit 69; echo >> handled x`

func TestPostponedMessagesOutlastEveryLimitOfRabbitMQ(t *testing.T) {
	t.Parallel()
	for name, c := range map[string][2]string{
		"delivery limit":     {"x-queue-type: quorum, x-max-length: 100, x-overflow: reject-publish, x-delivery-limit: 2", ""},
		"quorum delay queue": {"x-queue-type: quorum", "delay: {arguments: {x-queue-type: quorum, x-expires: 1000}}"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, _ := withQueue(t, c[0], c[1])
			s.send(1, 5)
			w := s.start("consume", "async", downUntilUp)
			s.waitLines("tries", 5*4)
			s.write("up", "")
			s.waitLines("handled", 5)
			contains(t, w.stop().all(), "handled=5 forwarded=0 retried=0")
		})
	}
}

func TestDeathsDoNotSpendAQuorumQueuesDeliveryLimit(t *testing.T) {
	t.Parallel()
	s, _ := withQueue(t, "x-queue-type: quorum, x-delivery-limit: 2", "")
	s.send(1, 3)
	for n := range 5 {
		w := s.start("consume", "async", "--fetch-size=3", "--exec", gated)
		s.waitLines("started", n+1)
		w.signal(syscall.SIGKILL).wait(-1)
		s.waitReady(3)
	}
	equal(t, "arrived", s.drainNumbers(), 3)
}

func TestRetriesWaitForRoomInAQueueThatAPolicyLimits(t *testing.T) {
	t.Parallel()
	s, queue := withQueue(t, "", "")
	must(t, sharedBroker(t, "amqp").Rabbitmqctl("set_policy", queue, "^"+queue+"$", `{"max-length":10,"overflow":"reject-publish"}`))
	s.send(1, 5)
	worker := s.phpWorker(`if ($n <= 5 && $m['attempt'] === 1) { $reply['result'] = 'retry'; $reply['delay_ms'] = 3000; }
		else { note('started', $n); await('go'); note('ledger', $n); }`)
	s.ok("consume", "async", "--limit=5", "--worker", worker)
	s.send(6, 15)
	w := s.start("consume", "async", "--fetch-size=1", "--worker", worker)
	s.waitLines("started", 1)
	w.waitLog("as when a queue is full")
	s.write("go", "")
	s.waitLines("ledger", 15)
	contains(t, w.stop().all(), "handled=15")
	equal(t, "rows", s.queues(), "")
}

func TestWaitingMessagesAreCountedReportedAndSentBackByAnyWorker(t *testing.T) {
	t.Parallel()
	s, queue := withQueue(t, "x-max-priority: 9", "")
	ch := rabbitChannel(t)
	must(t, ch.Publish("", queue, false, false, rabbit.Publishing{Body: []byte(`{"n":1}`), Headers: rabbit.Table{"type": "A", "tenant": 5}, Priority: 7, CorrelationId: "c"}))
	s.ok("consume", "async", "--limit=1", "--worker", s.phpWorker(`$reply = ['id' => $m['id'], 'result' => 'retry', 'delay_ms' => 3600000];`))
	const waiting = "failed.waiting.async"
	equal(t, "delayed", s.ok("stats", "async", "--format=json").transports()[waiting]["delayed"], any(1.0))
	equal(t, "attempt", s.ok("show", waiting, "--format=json").records()[0]["attempt"], any(2.0))
	equal(t, "failures", len(s.failures()), 0)
	equal(t, "findings", s.findings(0), "")
	s.age(waiting, "2 hours")
	contains(t, s.findings(2), "overdue", "msgctl consume async")
	s.start("stats", waiting, "--max-age=10m").wait(2)

	// These are the steps for leaving msgctl.
	s.ok("pause", "async")
	w := s.start("consume", "async", "--exec=false")
	s.waitCount("true", 0)
	w.stop()
	d := take(t, ch, queue)
	equal(t, "the message", fmt.Sprintln(string(d.Body), d.Priority, d.CorrelationId, d.Headers["tenant"], d.Redelivered), `{"n":1} 7 c 5 false`+"\n")
	delete(d.Headers, "X-Msgctl-First-Ready")
	delete(d.Headers, "X-Msgctl-Retries")
	equal(t, "has a note that is not about its retry", strings.Contains(fmt.Sprint(d.Headers), "X-Msgctl"), false)
}

func TestWaitingMessageThatItsBrokerRefusesIsKeptAmongTheFailures(t *testing.T) {
	t.Parallel()
	s, _ := withQueue(t, "", "")
	s.send(1, 3)
	s.ok("consume", "async", "--limit=3", "--worker", s.phpWorker(`$reply = ['id' => $m['id'], 'result' => 'retry', 'delay_ms' => 3600000];`))
	s.exec(`UPDATE messenger_messages SET body = '{"n":"' || repeat('x', 5000000) || '"}' WHERE body = '{"n":2}'`)
	s.makeDue()
	equal(t, "arrived", s.drainNumbers(), 2)
	contains(t, s.failures()[0]["error"].(string), "max size")
	equal(t, "rows", s.queues(), "failed.undecodable=1")
}

func TestDelaysWaitInPostgreSQLForAWorkerToSendThemBack(t *testing.T) {
	t.Parallel()
	s, _ := withQueue(t, "", "")
	contains(t, s.ok("send", "{}", "--type=a.b", "--transport=async", "--delay=1h").all(), "no msgctl worker")
	equal(t, "rows with no worker", s.queues(), "failed.waiting.async=1")
	w := s.start("consume", "async", "--exec=exit 65")
	s.waitWorkers(1)
	s.send(2, 2, "--delay=1h")
	s.send(3, 4)
	s.waitCount("queue_name = 'failed'", 2)
	w.stop()
	contains(t, s.ok("failed:retry", "--all", "--force", "--spread=1h").all(), "no msgctl worker")
	equal(t, "rows", s.queues(), "failed.waiting.async=3")
}

func TestRetriesGoOnWhileRabbitMQBlocksPublishers(t *testing.T) {
	t.Parallel()
	b := ownBroker(t, "amqp")
	s := newSubject(t, "amqp", b.DSN("orders")+"?queues[orders][arguments][x-queue-type]=quorum", "")
	s.send(1, 20)
	must(t, b.Rabbitmqctl("set_vm_memory_high_watermark", "0"))
	w := s.start("consume", "async", "--worker", s.phpWorker(`if ($m['attempt'] === 1) $reply['result'] = 'retry'; note("attempt{$m['attempt']}", $n);`))
	s.waitLines("attempt1", 20)
	must(t, b.Rabbitmqctl("set_vm_memory_high_watermark", "0.4"))
	eventually(t, "each has had its retry", func() bool { return len(slices.Compact(sorted(s.lines("attempt2")))) == 20 })
	w.stop()
	equal(t, "first attempts", len(s.lines("attempt1")), 20)
}
