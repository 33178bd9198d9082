package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestStatus127ForOneMessageHoldsUpNoOther(t *testing.T) {
	eachKindOf(t, []string{"exec", "worker"}, func(t *testing.T, p *project, consume func(...string) *process) {
		p.order("absent")
		p.order(slices.Repeat([]string{"ack"}, 21)...)
		consume().wait(1) // as yet it looks like a handler that cannot start
		p.exec("UPDATE messenger_messages SET available_at = available_at + '1 hour' WHERE id = 1")
		w := consume()
		p.waitCount("true", 1)
		eventually(t, "it has used up its retries", func() bool { p.makeDueUnlessClaimed(); return p.queues() == "failed=1" })
		w.stop()
		equal(t, "attempts", p.distinctAttempts(), "absent 1, absent 2, absent 3, ack 1")
	})
}

func TestStatus127ForEveryMessageCostsNoAttempt(t *testing.T) {
	eachKindOf(t, []string{"exec", "worker"}, func(t *testing.T, p *project, consume func(...string) *process) {
		p.order("ack", "absent", "absent")
		for range 4 {
			contains(t, consume().wait(1).all(), "the handler cannot start")
			p.makeDue()
		}
		equal(t, "attempts", p.distinctAttempts(), "absent 1, ack 1")
		equal(t, "rows", p.queues(), "async=2")
	})
}

func TestBrokenConnectionIdlesNoOtherSlot(t *testing.T) {
	eachTransport(t, func(t *testing.T, s *subject) {
		url := s.serve(func(_ http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodHead {
				return
			}
			var payload struct{ N int }
			_ = json.NewDecoder(r.Body).Decode(&payload)
			s.note("seen", fmt.Sprint(payload.N))
			switch payload.N {
			case 1:
				for _, err := os.Stat(s.dir + "/go"); err != nil && r.Context().Err() == nil; _, err = os.Stat(s.dir + "/go") {
					time.Sleep(20 * time.Millisecond)
				}
			case 2:
				panic(http.ErrAbortHandler)
			}
		})
		s.send(1, 2)
		w := s.start("consume", "async", "--concurrency=8", "--http", url)
		s.waitCount("queue_name = 'failed'", 1)
		contains(t, s.failures()[0]["error"].(string), "gave no answer")
		s.send(3, 30)
		eventually(t, "the others have run", func() bool { return len(slices.Compact(sorted(s.lines("seen")))) == 30 })
		s.write("go", "")
		contains(t, w.stop().all(), "handled=29 forwarded=0 retried=2 failed=1")
	})
}

const crowdWorker = `note('seen', $n); if ($n > 0) $reply = ['id' => $m['id'], 'result' => 'unavailable', 'error' => 'the shop is closed'];`

// The shortest gap between two answers shows the worker's own pause, whatever the machine's load.
func TestCrowdOfPostponedMessagesIsNamedAndStarvesNoOther(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("async", 1, 100)
	p.seed("async", 0, 0)
	w := p.start("consume", "async", "--worker", p.phpWorker(crowdWorker+` note('times', microtime(true));`))
	p.waitCount("true", 100)
	contains(t, w.stop().all(), "the handler's service is unavailable", "id=1 ", "the shop is closed")
	equal(t, "the good one's turn", slices.Index(p.lines("seen"), "0"), 100)
	shortest, previous := time.Hour.Seconds(), 0.0
	for _, line := range p.lines("times")[10:100] {
		var at float64
		_, _ = fmt.Sscan(line, &at)
		shortest, previous = min(shortest, at-previous), at
	}
	equal(t, fmt.Sprint("a pause of ", shortest, " s is between 10 and 100 ms"), shortest > 0.01 && shortest < 0.1, true)

	p.exec("UPDATE messenger_messages SET available_at = available_at + '1 hour'")
	contains(t, p.ok("show", "async").all(), "postponed since 20", "the shop is closed")
	equal(t, "reason", p.ok("show", "async", "1", "--format=json").records()[0]["postponed_because"], any("the shop is closed"))
	contains(t, p.findings(2), "postponed 100 of the messages", "msgctl show async")
}

func TestCrowdOfPostponedMessagesKeepsNoShortRunGoing(t *testing.T) {
	eachTransport(t, func(t *testing.T, s *subject) {
		s.send(1, 30)
		s.send(0, 0)
		s.waitReady(31)
		// A pass takes longer than they wait, so one of them is always ready.
		contains(t, s.ok("consume", "async", "--until-empty", "--worker", s.phpWorker(crowdWorker+` usleep(100000);`)).all(), "handled=1 forwarded=0 retried=0")
	})
}

func TestPostponedMessagesKeepTheAlarmOn(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"doctrine", "redis"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s := newSubject(t, kind, freshDSN(t, kind), "")
			s.send(1, 5)
			eventually(t, "they are old", func() bool { return s.stats()["oldest_age_seconds"].(float64) > 4 })
			w := s.start("consume", "async", "--concurrency=5", "--worker", s.phpWorker(crowdWorker+`
				if (file_exists('slow')) for (note('slowed', $n); !file_exists('up');) usleep(10000);
				if (file_exists('up')) $reply['result'] = 'ack';
				$m['headers'] && note('headers', json_encode($m['headers']));`))
			alarmsAreOn := func() {
				contains(t, s.start("stats", "async", "--max-age=4s").wait(2).all(), "is late")
				s.start("stats", "async", "--max-count=4").wait(2)
			}
			eventually(t, "they are postponed", func() bool { return s.stats()["postponed"] == any(5.0) })
			for _, tries := range []int{5, 10, 15} {
				s.waitLines("seen", tries)
				alarmsAreOn()
			}
			s.write("slow", "")
			eventually(t, "all are being tried again", func() bool { return len(s.lines("slowed")) == 5 })
			alarmsAreOn()
			s.write("up", "")
			eventually(t, "they are handled", func() bool { got := s.stats(); return got["ready"] == any(0.0) && got["delayed"] == any(0.0) })
			contains(t, w.stop().all(), "handled=5 forwarded=0 retried=0")
			s.ok("stats", "async", "--max-age=4s", "--max-count=0")
			equal(t, "a handler sees the notes", strings.Contains(strings.Join(s.lines("headers"), ""), "Postponed"), false)
		})
	}
}

func TestSymfonyHandlesAPostponedMessage(t *testing.T) {
	eachSerializer(t, func(t *testing.T, serializer string) {
		p := newProject(t, "")
		p.symfony("send", "async", serializer, "--class=rich")
		p.ok("consume", "async", "--until-empty", "--exec=echo 'pas à pas' >&2; exit 69")
		equal(t, "noted", p.count("headers LIKE '%X-Msgctl-Postponed%'"), 1)
		p.makeDue()
		equal(t, "handled", len(p.drainInSymfony("async", serializer)), 1)
	})
}

func TestBrokenConnectionCostsAFIFOMessageNotItsPlaceButThenItsRetries(t *testing.T) {
	t.Parallel()
	s := newSubject(t, "sqs", sharedBroker(t, "sqs").DSN(freshName()+".fifo"), "")
	s.send(1, 2)
	w := s.start("consume", "async", "--http", s.serve(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Method == http.MethodPost {
			s.note("seen", string(body))
		}
		if string(body) == `{"n":1}` {
			panic(http.ErrAbortHandler)
		}
	}))
	s.waitCount("queue_name = 'failed'", 1)
	w.stop()
	equal(t, "first runs", s.lines("seen")[:5], append(slices.Repeat([]string{`{"n":1}`}, 4), `{"n":2}`))
}

// A proxy with no backend behaves so.
func TestServerThatClosesEveryConnectionCostsNoAttempt(t *testing.T) {
	t.Parallel()
	p := newProject(t, fastRetries)
	p.seed("async", 1, 10)
	w := p.start("consume", "async", "--concurrency=4", "--http", p.serve(func(http.ResponseWriter, *http.Request) {
		p.note("seen", "x")
		if len(p.lines("seen")) < 40 {
			panic(http.ErrAbortHandler)
		}
	}))
	p.waitCount("queue_name = 'async'", 0)
	contains(t, w.stop().all(), "handled=10 forwarded=0 retried=0")
}

func TestStatus127ForTheLastMessageEndsInTheFailureTransport(t *testing.T) {
	eachKindOf(t, []string{"exec", "worker"}, func(t *testing.T, p *project, consume func(...string) *process) {
		p.order("ack", "absent")
		w := consume()
		p.waitCount("queue_name = 'failed'", 1)
		w.stop()
	})
}
