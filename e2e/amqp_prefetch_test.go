package e2e

import (
	"crypto/rand"
	"fmt"
	"testing"

	"msgctl/internal/testenv"
)

func TestPrefetchTakesFewRoundTripsAndNoMoreThanTheLimit(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"classic", "quorum"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			const n, limit = 2100, 2000
			b, name := sharedBroker(t, "amqp"), rand.Text()
			proxy, err := testenv.StartProxy(b.Port)
			must(t, err)
			defer proxy.Close()
			s := newSubject(t, kind, b.DSNAt(proxy.Port, name)+"?queues["+name+"][arguments][x-queue-type]="+kind, "")
			s.send(1, n)
			before := proxy.Sent.Load()
			s.launch("", tools.Fast, "consume", "async", fmt.Sprint("--limit=", limit), "--fetch-size=200", "--worker", s.phpWorker(`note('seen', $n);`)).wait(0)
			writes := proxy.Sent.Load() - before
			equal(t, fmt.Sprint(writes, " writes are few"), writes < limit/2, true)
			for i, seen := range s.lines("seen") {
				equal(t, "the next message", seen, fmt.Sprint(i+1))
			}
			ch := rabbitChannel(t)
			for i := limit + 1; i <= n; i++ {
				d := take(t, ch, name)
				equal(t, "what is left, and whether it was delivered", fmt.Sprint(string(d.Body), d.Redelivered), fmt.Sprintf(`{"n":%d}false`, i))
			}
		})
	}
}

func TestQueueThatGoesWithItsLastConsumerIsNotPrefetchedFrom(t *testing.T) {
	t.Parallel()
	name, ch := rand.Text(), rabbitChannel(t)
	s := newSubject(t, "amqp", sharedBroker(t, "amqp").DSN(name), "")
	_, err := ch.QueueDelete(name, false, false, false)
	must(t, err)
	_, err = ch.QueueDeclare(name, true, true, false, false, nil) // which the settings do not tell
	must(t, err)
	must(t, ch.QueueBind(name, "", name, false, nil))
	s.send(1, 100)
	s.ok("consume", "async", "--limit=60", "--fetch-size=30", "--worker", s.phpWorker(""))
	s.waitReady(40)
}

func TestWorkersShareAQueueThatTheyPrefetchFrom(t *testing.T) {
	t.Parallel()
	const n = 3000
	s := newSubject(t, "quorum", freshDSN(t, "quorum"), "")
	s.send(1, n)
	args := []string{"consume", "async", "--until-empty", "--fetch-size=400", "--worker", s.phpWorker(`note('seen', $n);`)}
	for _, w := range []*process{s.start(args...), s.start(args...), s.start(args...)} {
		w.wait(0)
	}
	equal(t, "runs and different messages", []int{len(s.lines("seen")), distinct(s.lines("seen"))}, []int{n, n})
	s.waitReady(0)
}
