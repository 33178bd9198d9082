package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

func TestKeysTakeTurns(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, "key: k, fair: true")
	p.bulk = true
	p.seedKeys("orders", 1, 12_000) // which is more than a worker reads at once
	p.sendKeyed("b1 b2 c1")
	p.ok("consume", "orders", "--limit=6", p.keyedWorker(""))
	equal(t, "done", sorted(p.lines("done")), strings.Fields("1-1 1-2 1-3 b1 b2 c1"))

	w := p.start("consume", "orders", p.keyedWorker("usleep(20000);"))
	p.waitLines("done", 10)
	p.sendKeyed("d1")
	eventually(t, "the new tenant is served", func() bool { return slices.Contains(p.lines("done"), "d1") })
	w.stop()
	equal(t, "the flood still waits", p.count("true") > 2000, true)
	p.drainKeyed("")
	equal(t, "rows", p.queues(), "")
}

// timedWorker notes the key, the start and the end of each message.
func (p *project) timedWorker(microseconds int) string {
	return p.keyedWorker(fmt.Sprintf(`$start = microtime(true); usleep(%d); note('times', sprintf('%%s %%.6f %%.6f', $m['payload']['k'] ?? '-', $start, microtime(true)));`, microseconds))
}

// peaks returns the most messages that ran at once, and the most that started within a window, among those whose key has a prefix.
func (p *project) peaks(prefix string, window float64) (running, started int) {
	var spans [][2]float64
	for _, line := range p.lines("times") {
		if words := strings.Fields(line); strings.HasPrefix(words[0], prefix) {
			start, _ := strconv.ParseFloat(words[1], 64)
			end, _ := strconv.ParseFloat(words[2], 64)
			spans = append(spans, [2]float64{start, end})
		}
	}
	for _, a := range spans {
		beside, within := 0, 0
		for _, b := range spans {
			if b[0] <= a[0] && a[0] < b[1] {
				beside++
			}
			if a[0] <= b[0] && b[0] < a[0]+window {
				within++
			}
		}
		running, started = max(running, beside), max(started, within)
	}
	return running, started
}

func (p *project) runFleet(workers, messages int, args ...string) {
	p.t.Helper()
	p.bulk = true
	var fleet []*process
	for range workers {
		fleet = append(fleet, p.start(append([]string{"consume", "--concurrency=3"}, args...)...))
	}
	p.waitLines("times", messages)
	for _, w := range fleet {
		contains(p.t, w.stop().all(), "retried=0 failed=0")
	}
}

func TestThreeWorkersKeepToOneRate(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, "limits: {rate: 100/s}")
	p.seed("orders", 1, 500)
	p.runFleet(3, 500, "orders", p.timedWorker(0))
	if _, started := p.peaks("", 1); started > 100 {
		t.Fatalf("%d started in one second", started)
	}
}

func TestConcurrencyIsLimitedAcrossWorkersOnEveryTransport(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"doctrine", "amqp", "redis", "sqs", "beanstalkd"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s := newSubject(t, kind, freshDSN(t, kind), "limits: {concurrency: 2}")
			s.send(1, 20)
			s.runFleet(2, 20, "async", s.timedWorker(100_000))
			running, _ := s.peaks("", 1)
			equal(t, "the most at once", running, 2)
		})
	}
}

func TestEachKeyHasLimitsOfItsOwn(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, "key: k, limits: {concurrency: 5, per_key: {concurrency: 2, rate: 6/s}}")
	p.seedKeys("orders", 4, 18)
	p.runFleet(3, 4*18, "orders", p.timedWorker(60_000))
	for _, key := range []string{"1", "2", "3", "4"} {
		if running, started := p.peaks(key, 1); running > 2 || started > 6 {
			t.Errorf("key %s had %d at once, and %d in one second", key, running, started)
		}
	}
	if running, _ := p.peaks("", 1); running <= 2 || running > 5 {
		t.Errorf("%d ran at once", running)
	}
}

func TestMessageAtALimitTakesNoClaimAndHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, "key: k, limits: {rate: 3/1h, per_key: {rate: 1/1h}}")
	p.sendKeyed("a1 a2 b1")
	waiting := p.snapshot()[1]
	w := p.start("consume", "orders", "other", p.keyedWorker(""))
	p.waitLines("done", 2)
	p.sendKeyed("c1 d1")
	p.waitLines("done", 3)
	p.exec(insertKeyedSQL("other", "z1"))
	p.waitLines("done", 4)
	w.stop()
	equal(t, "done", p.done(), "a1 b1 c1 z1")
	equal(t, "the row that waits", p.snapshot()[0], waiting)
	contains(t, p.ok("show", "orders").all(), "waiting for the limit of its key", "waiting for the limit of its transport")
}

func TestKilledWorkersShareOfALimitComesBack(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, "limits: {concurrency: 1}")
	p.sendKeyed("a1 a2")
	killed := p.start("consume", "orders", quickDeath, "--exec", gated)
	p.waitLines("started", 1)
	killed.signal(syscall.SIGKILL).wait(-1)
	w := p.start("consume", "orders", quickDeath, p.keyedWorker(""))
	p.waitCount("true", 0)
	w.stop()
	equal(t, "done", sorted(p.lines("done")), []string{"a1", "a2"})
}
