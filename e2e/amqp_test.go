package e2e

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	rabbit "github.com/rabbitmq/amqp091-go"

	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/transport"
	"msgctl/internal/transport/connect"
)

func rabbitChannel(t *testing.T) *rabbit.Channel {
	t.Helper()
	conn, err := sharedBroker(t, "amqp").DialRabbitMQ()
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	must(t, err)
	return ch
}

func take(t *testing.T, ch *rabbit.Channel, queue string) (d rabbit.Delivery) {
	t.Helper()
	eventually(t, queue+" has a message", func() (found bool) {
		var err error
		d, found, err = ch.Get(queue, true)
		must(t, err)
		return found
	})
	return d
}

func fixtures[T any](t *testing.T, name string) (all []T) {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	must(t, err)
	must(t, json.Unmarshal([]byte("["+strings.Join(splitLines(string(data)), ",")+"]"), &all))
	return all
}

// sendAsIs goes round the binary, which would give a message its own stamps.
func (s *subject) sendAsIs(m envelope.Encoded, delayed bool) {
	s.t.Helper()
	cfg, err := config.Load(config.Options{ProjectDir: s.dir, LookupEnv: func(name string) (string, bool) { return s.dsn, name == "ASYNC_DSN" }})
	must(s.t, err)
	set := connect.NewSet(cfg)
	defer set.Close()
	sender, err := set.Open(cfg.Configured("async"))
	must(s.t, err)
	must(s.t, sender.Send(s.t.Context(), []transport.Outgoing{{Encoded: m, Delay: map[bool]time.Duration{true: 5 * time.Second}[delayed]}}))
}

type amqpTable map[string]struct{ Value any }

func (fields amqpTable) table() rabbit.Table {
	table := rabbit.Table{}
	for name, field := range fields {
		table[name] = field.Value
		if fmt.Sprintf("%T", field.Value) == "float64" {
			table[name] = int64(field.Value.(float64))
		}
	}
	return table
}

func TestWePublishAndReadAsSymfonyDoesOnAMQP(t *testing.T) {
	t.Parallel()
	s, ch := newSubject(t, "amqp", sharedBroker(t, "amqp").DSN("messages"), ""), rabbitChannel(t)
	for _, f := range fixtures[struct {
		Name, Body, Exchange string
		Key                  string `json:"routing_key"`
		Before               []struct {
			Method, Exchange, Type, Queue string
			Arguments                     amqpTable
		}
		Properties struct {
			ContentType string `json:"content_type"`
			Headers     amqpTable
		}
		Expect object
	}](t, "amqp.jsonl") {
		headers := f.Properties.Headers.table()
		if headers["type"] != nil {
			headers["Content-Type"] = f.Properties.ContentType
		}
		text, _ := json.Marshal(headers)
		if f.Name == "delayed" { // which waits in PostgreSQL, and not in Symfony's delay queue
			continue
		}
		s.sendAsIs(envelope.Encoded{Body: f.Body, Headers: string(text)}, false)

		var queue string
		for _, d := range f.Before { // the broker refuses a declaration that differs from ours
			switch d.Method {
			case "exchange.declare":
				must(t, ch.ExchangeDeclare(d.Exchange, d.Type, true, false, false, false, nil))
			case "queue.declare":
				_, err := ch.QueueDeclare(d.Queue, true, false, false, false, d.Arguments.table())
				must(t, err)
				queue = d.Queue
			}
		}
		d := take(t, ch, queue)
		equal(t, "publish", fmt.Sprint(d.Exchange, d.RoutingKey, d.ContentType, d.DeliveryMode, d.Headers, string(d.Body), d.Timestamp.IsZero()),
			fmt.Sprint(f.Exchange, f.Key, f.Properties.ContentType, uint8(2), f.Properties.Headers.table(), f.Body, false))

		must(t, ch.Publish("messages", "", false, false, rabbit.Publishing{Body: []byte(f.Body), Headers: f.Properties.Headers.table(), ContentType: f.Properties.ContentType}))
		equal(t, "payload", any(s.ok("consume", "async", "--limit=1", "--exec=cat").records()[0]), f.Expect["properties"])
	}
}

// newRouted has a direct exchange, whose queues NAME.a and NAME.b are bound by the keys a and b, and both by ab.
func newRouted(t *testing.T) (s *subject, name string) {
	name = rand.Text()
	s = newSubject(t, "amqp", sharedBroker(t, "amqp").DSN(name), strings.ReplaceAll(`outbox: events, options: {exchange: {type: direct}, queues: {
  NAME.a: {binding_keys: [a, ab], arguments: {x-max-priority: 9}}, NAME.b: {binding_keys: [b, ab]}}}`, "NAME", name))
	s.edit("msgctl.yaml", "relay_to: async", "relay_to: {transport: async, routing_key: b}")
	return s, name
}

// stamped adds a row to the outbox as Symfony 8.2 does, with a real AmqpStamp of these arguments.
func (s *subject) stamped(n int, arguments string) {
	s.t.Helper()
	headers := s.php(`$stamp = new Symfony\Component\Messenger\Bridge\Amqp\Transport\AmqpStamp(` + arguments + `);
		echo json_encode(['type' => 'A', 'X-Message-Stamp-Symfony\Component\Messenger\Stamp\OutboxStamp' =>
			json_encode([['transportName' => 'async', 'senderStamps' => [$stamp::class => base64_encode(serialize([$stamp]))]]])]);`)
	s.insert("events", fmt.Sprintf(`{"n":%d}`, n), headers)
}

func TestRoutingKeysAndAttributesComeThroughTheOutboxAndRetries(t *testing.T) {
	t.Parallel()
	s, name := newRouted(t)
	s.stamped(1, `'a'`)
	s.stamped(2, `'ab', 0, ['priority' => 7, 'correlation_id' => 'c', 'delivery_mode' => 1, 'headers' => ['tenant' => 5, 'type' => 'loses']]`)
	s.seed("events", 3, 3)
	s.ok("consume", "events", "--until-empty")
	s.ok("consume", "async", "--queues", name+".a", "--until-empty", "--fetch-size=1", "--worker", s.phpWorker(`note('seen', $n); if ($n === 2) $reply['result'] = 'retry';`))
	equal(t, "order by priority", s.lines("seen"), []string{"2", "2", "2", "1"})
	s.ok("failed:retry", "--all", "--force")

	d := take(t, rabbitChannel(t), name+".a")
	equal(t, "attributes", fmt.Sprintln(d.Priority, d.CorrelationId, d.DeliveryMode, d.Headers["tenant"], d.Headers["type"], d.Redelivered), "7 c 2 5 A false\n")
	s.drainNumbers()
	equal(t, "messages in the other queue, which got no retry", len(s.lines("ledger")), 2)
}

func TestRefusedPublishUsesTheOutboxsRetriesWhileOthersFlow(t *testing.T) {
	t.Parallel()
	s, name := newRouted(t)
	s.bulk = true
	s.stamped(0, `'later'`)
	s.seed("events", 1, 100)
	s.insert("events", `{"n":"`+strings.Repeat("x", 5_000_000)+`"}`, `{"type":"A"}`)
	s.insert("events", `{}`, `{"type":"A","big":"`+strings.Repeat("x", 200_000)+`"}`)
	contains(t, s.ok("consume", "events", "--until-empty", "--fetch-size=101").all(), "forwarded=100 retried=3 failed=3")
	equal(t, "arrived", s.drainNumbers(), 100)
	equal(t, "deliveries", len(s.lines("ledger")), 100)
	contains(t, s.ok("failed:show", "--error-filter=routing key", "--format=json").all(), `no queue for the routing key \"later\"`)
	equal(t, "named limits", s.count("headers LIKE '%frame_max%' OR headers LIKE '%max size%'"), 2)

	must(t, rabbitChannel(t).QueueBind(name+".b", "later", name, false, nil))
	s.ok("failed:retry", "--error-filter=routing key", "--force")
	s.ok("consume", "events", "--until-empty")
	equal(t, "arrived in the end", s.drainNumbers(), 101)
}

func TestDeletedExchangeIsWaitedFor(t *testing.T) {
	t.Parallel()
	s, name := newRouted(t)
	relay := s.start("consume", "events")
	relay.waitLog("consuming")
	must(t, rabbitChannel(t).ExchangeDelete(name, false, false))
	s.seed("events", 1, 20)
	relay.waitLog("run msgctl setup-transports")
	equal(t, "rows", s.queues(), "events=20")
	relay.signal(syscall.SIGSTOP) // or it might publish before the queues are bound
	s.ok("setup-transports")
	relay.signal(syscall.SIGCONT)
	s.waitCount("true", 0)
	contains(t, relay.stop().all(), "forwarded=20 retried=0")
	equal(t, "arrived", s.drainNumbers(), 20)
}

func TestBinaryBodyIsKeptAndGoesBackAsItCame(t *testing.T) {
	t.Parallel()
	s, name := newRouted(t)
	ch := rabbitChannel(t)
	must(t, ch.Publish(name, "a", false, false, rabbit.Publishing{Body: []byte("\x00\xff")}))
	s.ok("consume", "async", "--limit=1", "--exec=true")
	contains(t, s.failures()[0]["error"].(string), "binary")
	s.ok("failed:retry", "1", "--to=async", "--force")
	equal(t, "body", string(take(t, ch, name+".a").Body), "\x00\xff")
}

func TestLimitedQueueGetsNothingThatItCouldDrop(t *testing.T) {
	t.Parallel()
	s := newSubject(t, "amqp", freshDSN(t, "amqp"), "options: {queues: {"+rand.Text()+": {arguments: {x-max-length: 10}}}}")
	s.ok("send", "{}", "--type=a.b", "--transport=async", "--delay=1")
	equal(t, "rows", s.queues(), "failed.waiting.async=1")
	s.edit("msgctl.yaml", "x-max-length:", "x-max-length-bytes:")
	contains(t, s.start("consume", "events").wait(1).all(), "reject-publish")
	s.edit("msgctl.yaml", "x-max-length-bytes: 10", "x-delivery-limit: 0")
	contains(t, s.start("consume", "async", "--exec=true").wait(1).all(), "x-delivery-limit")
}

func TestFullQueueOfAFanoutDoesNotFloodTheOthers(t *testing.T) {
	t.Parallel()
	name := rand.Text()
	s := newSubject(t, "amqp", freshDSN(t, "amqp"), strings.ReplaceAll("options: {queues: {NAME.a: {arguments: {x-max-length-bytes: 30, x-overflow: reject-publish}}, NAME.b: ~}}", "NAME", name))
	s.seed("events", 1, 50)
	s.ok("consume", "events", "--fetch-size=50", "--time-limit=4")
	equal(t, "rows", s.queues(), "events=46")
	q, err := rabbitChannel(t).QueueDeclarePassive(name+".b", false, false, false, false, nil)
	must(t, err)
	// The first batch may hold any number of the 50. After it, one message a second tries the full queue.
	equal(t, fmt.Sprint(q.Messages, " in the other queue is at most about one copy of each"), q.Messages > 4 && q.Messages <= 56, true)
}
