package e2e

import (
	"fmt"
	"os"
	"syscall"
	"testing"
)

func (p *project) workers(names ...string) []object {
	p.t.Helper()
	return p.ok(append([]string{"workers", "--format=json"}, names...)...).records()
}

func TestWorkersListsWhoConsumesWhat(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	contains(t, p.ok("workers").all(), "No msgctl worker")
	both := p.start("consume", "high", "low", "--concurrency=2", "--exec=true")
	one := p.start("consume", "low", quickDeath, "--exec=true")
	p.waitWorkers(2)
	p.seed("high", 1, 20)
	eventually(t, "it shows a rate", func() bool { return p.workers("high")[0]["rate"].(float64) > 0 })

	host, _ := os.Hostname()
	listed := p.workers("high")
	equal(t, "workers of high", len(listed), 1)
	for key, want := range (object{"host": host, "pid": float64(both.cmd.Process.Pid), "transports": []any{"high", "low"}, "concurrency": 2.0, "state": "running"}) {
		equal(t, key, listed[0][key], want)
	}
	contains(t, p.ok("workers").all(), "Last seen", "high low", "s ago")
	stats := p.ok("stats", "--format=json").transports()
	equal(t, "workers in stats", []any{stats["high"]["workers"], stats["low"]["workers"]}, []any{1.0, 2.0})

	both.stop()
	equal(t, "workers after a clean stop", len(p.workers()), 1)
	one.signal(syscall.SIGKILL)
	eventually(t, "the dead one is not counted", func() bool { return len(p.workers()) == 0 })
}

func TestPauseHoldsOneTransportUntilResume(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	running := p.start("consume", "high", "low", "--sleep=3600", "--exec=true")
	p.waitWorkers(1)
	contains(t, p.ok("pause", "high").all(), "is paused")
	p.seed("high", 1, 3)
	p.seed("low", 1, 3)
	p.waitCount("queue_name = 'low'", 0)
	p.ok("consume", "high", "--until-empty", "--exec=true") // a later worker obeys too
	equal(t, "rows", p.queues(), "high=3")
	stats := p.ok("stats", "--format=json").transports()
	equal(t, "paused", []any{stats["high"]["paused"], stats["low"]["paused"]}, []any{true, false})
	contains(t, p.ok("stats").all(), "1, paused")

	running.waitLog("paused transports")
	contains(t, p.ok("resume", "high", "low").all(), `"high" transport is resumed`, `"low" transport was not paused`)
	p.waitCount("true", 0)
	running.stop()
}

func TestStopWorkersLetsHandlersFinishAndSparesLaterWorkers(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("high", 1, 2)
	high, low := p.start("consume", "high", "--exec", gated), p.start("consume", "low", "--exec=true")
	p.waitLines("started", 1)
	p.waitWorkers(2)

	contains(t, p.ok("stop-workers", "high").all(), "Asked 1 worker to stop.")
	high.waitLog("stopping")
	equal(t, "state", p.workers("high")[0]["state"], any("stopping"))
	p.write("go", "")
	high.wait(0)
	equal(t, "rows", p.queues(), "high=1")

	later := p.start("consume", "high", "--exec=true")
	p.waitWorkers(2)
	equal(t, "state of the later one", p.workers("high")[0]["state"], any("running"))
	contains(t, p.ok("stop-workers").all(), "Asked 2 workers to stop.")
	low.wait(0)
	later.wait(0)
}

func TestPauseHoldsEvenIfNoHeartbeatCanConnect(t *testing.T) {
	t.Parallel()
	p := newProject(t, "transports: {high: {dsn: 'doctrine://default?queue_name=high', options: {use_notify: false}}}")
	p.seed("high", 1, 3)
	p.ok("pause", "high")
	role := p.database + "_limited"
	p.exec("CREATE ROLE " + role + " LOGIN CONNECTION LIMIT 1 PASSWORD 'x' IN ROLE pg_read_all_data, pg_write_all_data")
	p.setenv("DATABASE_URL", fmt.Sprintf("postgresql://%s:x@127.0.0.1:%d/%s", role, server.Port, p.database))
	contains(t, p.ok("consume", "--until-empty", "--exec=true").all(), "cannot send a heartbeat")
	equal(t, "rows", p.queues(), "high=3")
}
