package e2e

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"msgctl/internal/envelope"
)

func TestBatchThatSQSTakesInPartLosesAndDoublesNothing(t *testing.T) {
	t.Parallel()
	s := newSubject(t, "sqs", freshDSN(t, "sqs"), "")
	s.seed("events", 1, 40)
	s.exec(`UPDATE messenger_messages SET body = replace(body, '}', CASE WHEN id = 15 THEN ',"x":"sqs:refuse"}' ELSE ',"x":"sqs:flaky ' || $1::text || '"}' END) WHERE id % 5 = 0`, rand.Text())
	s.insert("events", `{"n":"`+strings.Repeat("x", 1<<20)+`"}`, `{"type":"A"}`)
	s.insert("events", "{\"n\":\"\uffff\"}", `{"type":"A"}`)
	w := s.start("consume", "events", "--fetch-size=50")
	eventually(t, "only failures are left", func() bool { return s.queues() == "failed=3" })
	contains(t, w.stop().all(), "forwarded=39 retried=3 failed=3")
	contains(t, fmt.Sprint(s.ok("failed:show").all(), s.ok("failed:show", "--stats").all()), "InvalidMessageContents", "limit of 1 MiB", "SQS forbids")
	equal(t, "arrived", s.drainNumbers(), 39)
	equal(t, "deliveries", len(s.lines("ledger")), 39)
}

func TestLapsedClaimDeletesNothingThatWasNotWrittenElsewhere(t *testing.T) {
	t.Parallel()
	for _, status := range []string{"1", "65"} {
		s := newSubject(t, "sqs", freshDSN(t, "sqs")+"&visibility_timeout=43200", "")
		s.ok("send", `{"x":"sqs:lapsed"}`, "--type=a.b", "--transport=async")
		contains(t, s.ok("consume", "async", quickDeath, "--limit=1", "--exec=exit "+status).all(), "claim was lost")
		s.waitReady(1)
	}
}

func TestHeadersPastSQSsLimitsRonSymfony(t *testing.T) {
	t.Parallel()
	s := newSubject(t, "sqs", freshDSN(t, "sqs"), "")
	s.symfony("send", "events", "--serializer=json", "--count=2", "--id=m")
	s.exec(`UPDATE messenger_messages SET headers = (headers::jsonb || '{"empty": "", "AWS.x": "y"}' || (SELECT jsonb_object_agg('h' || n, 'v') FROM generate_series(1, 12) n))::text`)
	s.ok("consume", "events", "--until-empty")
	s.ok("consume", "async", "--limit=1", "--worker", s.phpWorker(`note('headers', count($m['headers']));`))
	equal(t, "headers", s.lines("headers"), []string{"18"})
	equal(t, "id", s.symfony("consume", "async="+s.dsn, "--serializer=json", "--limit=1").records()[0]["message_id"], any("m"))
}

// senderStamp adds a row to the outbox as Symfony 8.2 does, with a serialized stamp.
func (s *subject) senderStamp(n int, class, properties string) {
	list := fmt.Sprintf(`a:1:{i:0;O:%d:"%s":%s}`, len(class), class, properties)
	stamp, _ := json.Marshal([]object{{"transportName": "async", "senderStamps": object{class: base64.StdEncoding.EncodeToString([]byte(list))}}})
	headers, _ := json.Marshal(object{"type": "A", `X-Message-Stamp-Symfony\Component\Messenger\Stamp\OutboxStamp`: string(stamp)})
	s.insert("events", fmt.Sprintf(`{"n":%d}`, n), string(headers))
}

func TestFIFOIdsComeThroughTheOutboxAndARetryIsNeverEarly(t *testing.T) {
	t.Parallel()
	s := newSubject(t, "sqs", sharedBroker(t, "sqs").DSN(rand.Text()+".fifo"), "outbox: events")
	for n, id := range []string{"a", "a", "b"} {
		s.senderStamp(n, `Symfony\Component\Messenger\Bridge\AmazonSqs\Transport\AmazonSqsFifoStamp`,
			`2:{s:14:"messageGroupId";s:2:"g`+id+`";s:22:"messageDeduplicationId";s:1:"`+id+`";}`)
	}
	s.ok("consume", "events", "--until-empty")
	s.waitReady(2)
	// A FIFO queue has no delay of its own, which is the same as one past the limit.
	w := s.start("consume", "async", "--worker", s.phpWorker(`note("at$n", microtime(true));
		$reply = ['id' => $m['id'], 'result' => $n === 0 ? 'ack' : ($m['attempt'] === 1 ? 'retry' : 'fail'), 'delay_ms' => 3000];`))
	s.waitCount("queue_name = 'failed' AND headers LIKE '%group%gb%'", 1)
	w.stop()
	var first, second float64
	_, _ = fmt.Sscan(strings.Join(s.lines("at2"), " "), &first, &second)
	equal(t, "the retry waited", second-first >= 3, true)
}

func TestAnyKeyMakesAGroupThatSQSAllows(t *testing.T) {
	t.Parallel()
	s := newSubject(t, "sqs", sharedBroker(t, "sqs").DSN(rand.Text()+".fifo"), "")
	s.edit("msgctl.yaml", "relay_to: async, ", "relay_to: async, key: k, ordered: true, ")
	keys := []string{"plain", "müller", "two words", `tab\tbed`, strings.Repeat("long", 50)}
	for _, key := range keys {
		s.insert("events", `{"k":"`+key+`"}`, `{"type":"A"}`)
	}
	contains(t, s.ok("consume", "events", "--until-empty").all(), fmt.Sprint("forwarded=", len(keys), " retried=0 failed=0"))

	s = newSubject(t, "sqs", sharedBroker(t, "sqs").DSN(rand.Text()+".fifo"), "outbox: events")
	s.senderStamp(1, `Symfony\Component\Messenger\Bridge\AmazonSqs\Transport\AmazonSqsFifoStamp`, `1:{s:14:"messageGroupId";s:7:"müller";}`)
	contains(t, s.ok("consume", "events", "--until-empty").all(), "forwarded=1 retried=0 failed=0")
}

func TestStopsDoNotSpendARedrivePolicysReceives(t *testing.T) {
	t.Parallel()
	b, dead := sharedBroker(t, "sqs"), rand.Text()
	newSubject(t, "sqs", b.DSN(dead), "")
	policy := `{"maxReceiveCount": 2, "deadLetterTargetArn": "arn:aws:sqs:us-east-1:1:` + dead + `"}`
	s := newSubject(t, "sqs", freshDSN(t, "sqs"), "options: {queue_attributes: {RedrivePolicy: '"+policy+"'}}")
	s.send(1, 1)
	for n := range 4 {
		w := s.start("consume", "async", "--stop-timeout=0.1", "--exec", gated)
		s.waitLines("started", n+1)
		w.stop()
	}
	s.waitReady(1)
}

func TestDelayPastSQSsLimitIsRefusedOrWaitedOut(t *testing.T) {
	t.Parallel()
	s := newSubject(t, "sqs", freshDSN(t, "sqs"), "")
	contains(t, s.start("send", "{}", "--type=a.b", "--transport=async", "--delay=16m").wait(1).all(), "limit of 15m")
	s.send(1, 2)
	contains(t, s.ok("consume", "async", "--until-empty", "--worker", s.phpWorker(
		fmt.Sprintf(`$reply = ['id' => $m['id'], 'result' => 'retry', 'delay_ms' => $n * %d];`, (8*time.Hour).Milliseconds()))).all(), "retried=2 failed=0")
	equal(t, "rows", s.queues(), "failed.waiting.async=2")
	s.makeDue()
	equal(t, "sent back", s.drainNumbers(), 2)
}

// An earlier release noted in a header when a retry was due.
func TestRetryWithADueHeaderStaysHiddenOnSQS(t *testing.T) {
	t.Parallel()
	s := newSubject(t, "sqs", freshDSN(t, "sqs"), "")
	due := time.Now().Unix() + 4
	s.sendAsIs(envelope.Encoded{Body: "{}", Headers: fmt.Sprintf(`{"type":"A","X-Msgctl-Due":"%d"}`, due)}, false)
	s.ok("consume", "async", "--limit=1", "--exec=true")
	equal(t, "it waited", time.Now().Unix() >= due, true)
}

func TestBeanstalkdKeepsPriorityAndTubesAndRefusesALargeJob(t *testing.T) {
	t.Parallel()
	s := newSubject(t, "beanstalkd", freshDSN(t, "beanstalkd"), "outbox: events")
	const stamps = `Symfony\Component\Messenger\Bridge\Beanstalkd\Transport\`
	s.seed("events", 1, 1)
	s.insert("events", `{"n":0,"x":"`+strings.Repeat("x", 70_000)+`"}`, `{"type":"A"}`)
	urgent, _ := json.Marshal(object{"type": "A", "X-Message-Stamp-" + stamps + "BeanstalkdPriorityStamp": `[{"priority":5}]`})
	s.insert("events", `{"n":2}`, string(urgent))
	tube := rand.Text()
	s.senderStamp(3, stamps+"BeanstalkdTubeStamp", `1:{s:4:"tube";s:26:"`+tube+`";}`)
	s.ok("consume", "events", "--until-empty")
	contains(t, s.failures()[0]["error"].(string), "a higher -z")

	// The last attempt outlasts the ttr, and is touched.
	worker := s.phpWorker(`note('seen', $n); if ($n === 2 && $m['attempt'] === 1) $reply['result'] = 'retry'; if ($n === 1) sleep(5);`)
	contains(t, s.ok("consume", "async", "--until-empty", "--fetch-size=1", "--worker", worker).all(), "handled=2")
	s.setenv("ASYNC_DSN", sharedBroker(t, "beanstalkd").DSN(tube))
	s.ok("consume", "async", "--until-empty", "--worker", worker)
	equal(t, "order", s.lines("seen"), []string{"2", "2", "1", "3"})
}
