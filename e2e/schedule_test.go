package e2e

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"msgctl/internal/testenv"
)

func TestMaxWaitLetsALaterTransportThrough(t *testing.T) {
	t.Parallel()
	p := newProject(t, `
transports:
  high: doctrine://default?queue_name=high
  low: {dsn: 'doctrine://default?queue_name=low', max_wait: 5s}
  lowest: doctrine://default?queue_name=lowest`)
	p.seed("high", 1, 5000)
	p.seed("lowest", 1, 1)
	w := p.start("consume", "high", "low", "lowest", "--worker", p.phpWorker(`note($m['transport'], "$n ".microtime(true)); usleep(100000);`))
	var sent []time.Time
	for n := range 6 {
		p.waitLines("high", 1+7*n)
		sent = append(sent, time.Now())
		p.seed("low", n, n)
	}
	p.waitLines("low", len(sent))
	w.stop()

	for n, line := range p.lines("low") {
		at, _ := strconv.ParseFloat(strings.Fields(line)[1], 64)
		// It is not served early either: until it is at risk, the order is strict.
		if waited := time.UnixMilli(int64(at * 1000)).Sub(sent[n]); waited < 3*time.Second || waited > 6100*time.Millisecond {
			t.Errorf("message %d waited %v", n, waited)
		}
	}
	equal(t, "messages without a deadline that got through", len(p.lines("lowest")), 0)
}

func TestEarlierTransportAtRiskStillWins(t *testing.T) {
	t.Parallel()
	p := newProject(t, `
transports:
  high: {dsn: 'doctrine://default?queue_name=high', max_wait: 1h}
  low: {dsn: 'doctrine://default?queue_name=low', max_wait: 10m}`)
	p.seed("low", 3, 4)
	p.seed("low", 7, 7)
	p.seed("high", 1, 2)
	p.seed("high", 5, 6)
	p.exec("UPDATE messenger_messages SET available_at = available_at - interval '2 hours' WHERE (body::json->>'n')::int <= 4")
	p.ok("consume", "high", "low", "--until-empty", "--worker", p.phpWorker(`note('seen', $n);`))
	equal(t, "order", strings.Join(p.lines("seen"), ""), "1234567")
}

func TestConcurrencyFollowsTheWeightedBacklog(t *testing.T) {
	t.Parallel()
	p := newProject(t, `
transports:
  heavy: {dsn: 'doctrine://default?queue_name=heavy', weight: 1200}
  free: {dsn: 'doctrine://default?queue_name=free', weight: 0}`)
	p.seed("free", 1, 100)
	w := p.start("consume", "heavy", "free", "--concurrency=2..6", "--worker", "exec "+p.phpWorker(`note('started', $n); await('go');`))
	p.waitLines("started", 2)
	eventually(t, "the backlog has been measured", func() bool {
		return p.number("SELECT count(*) FROM msgctl.workers WHERE seen_at - started_at > '1.5s'") == 1
	})
	equal(t, "slots for a backlog without weight", len(p.lines("started")), 2)

	p.seed("heavy", 1, 4)
	p.waitLines("started", 6)
	equal(t, "claimed", p.count("delivered_at IS NOT NULL"), 6)
	p.exec("DELETE FROM messenger_messages WHERE delivered_at IS NULL")
	p.write("go", "")
	p.waitCount("true", 0)
	w.waitLog(" to=2")
	eventually(t, "only two workers and the guard are left", func() bool { return len(testenv.Children(w.cmd.Process.Pid)) == 3 })
	equal(t, "rises", strings.Count(w.stop().all(), "from=2 "), 1)
}

// Symfony's trigger fires on UPDATE too, so each claim and refresh notifies the worker itself.
func TestOwnNotificationsCauseNoBusyLoop(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	proxy := p.behindProxy(server.Port)
	p.seed("async", 1, 1)
	start := time.Now()
	w := p.start("consume", "async", "--concurrency=2", "--keepalive=0.5", "--exec", gated)
	p.waitLines("started", 1)
	eventually(t, "it has refreshed some times", func() bool { return p.count("delivered_at > created_at + '3s'") == 1 })
	p.write("go", "")
	w.stop()
	// A second brings two refreshes, the polls that they cause, and a heartbeat.
	if sent, limit := proxy.Sent.Load(), 100+40*int64(time.Since(start).Seconds()); sent > limit {
		t.Fatalf("%d round trips, want at most %d", sent, limit)
	}
}

// The binary is built with the race detector.
func TestRefreshesAndRetriesTakeTurns(t *testing.T) {
	t.Parallel()
	p := newProject(t, strings.Replace(fastRetries, "max_retries: 2", "max_retries: 9", 1))
	p.seed("async", 1, 40)
	log := p.ok("consume", "async", "--until-empty", "--keepalive=0.05", "--concurrency=8", "--worker", p.phpWorker(
		`note('seen', "$n {$m['attempt']}"); usleep(random_int(0, 120000)); if ($m['attempt'] < 10) $reply['result'] = 'retry';`)).stderr.String()
	contains(t, log, "handled=40 forwarded=0 retried=360 failed=0")
	equal(t, "other warnings", strings.Count(log, "level=WARN")+strings.Count(log, "level=ERROR"), 360)
	equal(t, "distinct runs", len(slices.Compact(slices.Sorted(slices.Values(p.lines("seen"))))), len(p.lines("seen")))
}

func TestLargeBacklogIsSharedByEightMixedWorkers(t *testing.T) {
	t.Parallel()
	for name, version := range map[string]string{"three indexes": "5.4", "composite index": "7.4"} {
		t.Run(name, func(t *testing.T) {
			total := scaled(10_000, 200_000)
			p := newProject(t, "timezone: UTC\nsymfony_version: "+version)
			p.symfony("send", "async", "--serializer=json")
			p.exec(`INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at)
				SELECT replace(body, '"n":1,', '"n":' || n || ','), headers, queue_name, created_at, available_at
				FROM messenger_messages, generate_series(2, $1) n`, total)
			p.exec("ANALYZE messenger_messages")

			// Symfony 5.4 would wait for this row, as it has no SKIP LOCKED. We must not.
			unlock := p.begin("SELECT FROM messenger_messages WHERE id = 1 FOR UPDATE")
			worker := p.phpWorker(`$ledger ??= fopen('ledger', 'a'); fwrite($ledger, "$n\n"); $count ??= 0; if (++$count > 150) await('go');`)
			var workers []*process
			for range 6 {
				workers = append(workers, p.launch("", tools.Fast, "consume", "async", "--until-empty", "--worker", worker))
			}
			p.waitLines("ledger", 900)
			unlock()
			for range 2 {
				symfony := p.startSymfony("consume", "async", "--serializer=json", "--until-empty", "--sleep=0")
				eventually(t, "Symfony handles a message", func() bool { return symfony.stdout.String() != "" })
				workers = append(workers, symfony)
			}
			p.write("go", "")

			var handled []string
			for _, w := range workers {
				for _, seen := range w.wait(0).records() {
					handled = append(handled, fmt.Sprintf("%.0f", seen["properties"].(object)["n"]))
				}
			}
			handled = append(handled, p.lines("ledger")...)
			equal(t, "runs", len(handled), total)
			equal(t, "distinct messages", len(slices.Compact(slices.Sorted(slices.Values(handled)))), total)
			equal(t, "rows", p.queues(), "")
		})
	}
}

func TestMemoryAndConnectionsStayFlatWhileIdle(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	args := []string{"consume", "--sleep=0", "--exec=true"}
	for n := range 200 { // so that a round is that many polls
		args = append(args, fmt.Sprint("q", n))
	}
	w := p.launch("", tools.Fast, args...)
	measureAt := func(polls int) (pages, connections int) {
		eventually(t, fmt.Sprint(polls, " polls"), func() bool {
			time.Sleep(200 * time.Millisecond)
			return p.number("SELECT coalesce(idx_scan, 0) FROM pg_stat_user_tables WHERE relname = 'messenger_messages'") >= polls
		})
		statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", w.cmd.Process.Pid))
		must(t, err)
		pages, _ = strconv.Atoi(strings.Fields(string(statm))[1])
		return pages, p.number("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'msgctl'")
	}
	early, _ := measureAt(10_000)
	late, connections := measureAt(scaled(20_000, 110_000))
	w.stop()
	if late > early*5/4 || connections > 4 {
		t.Fatalf("%d pages grew to %d, with %d connections", early, late, connections)
	}
}

func TestOneSlowMessageDoesNotPutEveryDeadlineAtRisk(t *testing.T) {
	t.Parallel()
	p := newProject(t, `
transports:
  high: doctrine://default?queue_name=high
  low: {dsn: 'doctrine://default?queue_name=low', max_wait: 3s}
  report: doctrine://default?queue_name=report`)
	p.seed("report", 0, 0)
	w := p.start("consume", "high", "low", "report", "--fetch-size=1", "--worker", p.phpWorker(`if ($n === 0) sleep(4); else note('seen', $n);`))
	p.waitCount("true", 0)
	p.exec(`INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at)
		SELECT '{"n":' || n || '}', '{"type":"A"}', CASE WHEN n <= 4 THEN 'high' ELSE 'low' END, ` + utcNow + `, ` + utcNow + ` FROM generate_series(1, 6) n`)
	p.waitCount("true", 0)
	w.stop()
	equal(t, "order", strings.Join(p.lines("seen"), ""), "123456")
}
