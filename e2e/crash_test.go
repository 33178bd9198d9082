package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"msgctl/internal/testenv"
)

const quickDeath = "--heartbeat-timeout=2s"

func (p *project) waitWorkers(n int) {
	p.t.Helper()
	eventually(p.t, fmt.Sprint(n, " workers beat"), func() bool {
		return p.number("SELECT count(*) FROM msgctl.workers WHERE now() - seen_at < timeout") == n
	})
}

// The database's own times show how long it took, whatever the machine's load.
func TestDeadWorkersMessagesRunAgainWithin20Seconds(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("async", 1, 4)
	p.exec("UPDATE messenger_messages SET delivered_at = " + utcNow + " WHERE id = 4") // a Symfony worker's
	dead := p.start("consume", "async", "--concurrency=3", "--exec", gated)
	p.waitLines("started", 3)
	survivor := p.start("consume", "async", "--sleep=3600", "--concurrency=3", "--exec", "echo $MESSAGE_ATTEMPT >> again; until [ -e go ]; do sleep 0.1; done")
	p.waitWorkers(2)
	dead.signal(syscall.SIGKILL).wait(-1)

	p.waitLines("again", 3) // slow handlers are not made to wait for each other
	silence := column[time.Duration](p, "SELECT max(released_at) - (SELECT seen_at FROM msgctl.workers WHERE pid = $1) FROM msgctl.suspects", dead.cmd.Process.Pid)[0]
	if silence < 15*time.Second || silence > 19*time.Second {
		t.Errorf("released after a silence of %v", silence)
	}
	p.write("go", "")
	p.waitCount("true", 1)
	survivor.stop()
	equal(t, "attempts", p.lines("again"), []string{"1", "1", "1"})
	equal(t, "Symfony's claim", p.count("id = 4 AND delivered_at IS NOT NULL"), 1)
	equal(t, "notes left behind", p.number("SELECT (SELECT count(*) FROM msgctl.claims) + (SELECT count(*) FROM msgctl.suspects)"), 0)
}

func TestMessageThatKillsMsgctlCostsItsBatchNothing(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ concurrency, before string }{
		"one slot":             {"1", ""},
		"four slots":           {"4", ""},
		"four slots, and slow": {"4", "usleep(700000);"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, fastRetries)
			p.seed("async", 1, 300)
			worker := "exec " + p.phpWorker(`note('seen', "$n {$m['attempt']}"); if ($n === 200) { `+c.before+` posix_kill(posix_getppid(), 9); sleep(60); }`)
			deaths := 0
			for p.queues() != "failed=1" {
				w := p.start("consume", "async", "--heartbeat-timeout=1s", "--fetch-size=50", "--concurrency", c.concurrency, "--worker", worker)
				eventually(t, "the worker dies or is done", func() bool {
					select {
					case <-w.exited:
						deaths++
						return true
					default:
						return p.queues() == "failed=1"
					}
				})
				if deaths > 6 {
					t.Fatal("the message keeps coming back")
				}
			}
			failure := p.failures()[0]
			equal(t, "failed message", failure["payload"], any(object{"n": 200.0}))
			equal(t, "error class", failure["error_class"], any(`Msgctl\WorkerDied`))
			seen := slices.Compact(slices.Sorted(slices.Values(p.lines("seen"))))
			equal(t, "later attempts", slices.DeleteFunc(slices.Clone(seen), func(s string) bool { return strings.HasSuffix(s, " 1") }), []string{"200 2", "200 3"})
			equal(t, "first attempts", len(seen)-2, 300)
		})
	}
}

func TestWorkerFrozenPastTheHeartbeatLimitSettlesNothing(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("async", 1, 2)
	frozen := p.start("consume", "async", quickDeath, "--concurrency=2", "--exec", "tee -a started | grep -q 1; first=$?; until [ -e go ]; do sleep 0.02; done; [ $first = 0 ] || exit 65")
	p.waitLines("started", 2)
	frozen.signal(syscall.SIGSTOP)
	other := p.start("consume", "async", quickDeath, "--concurrency=2", "--exec", "cat >> taken; until [ -e finish ]; do sleep 0.02; done")
	p.waitLines("taken", 2)

	p.write("go", "")
	frozen.signal(syscall.SIGCONT)
	eventually(t, "both outcomes are dropped", func() bool { return strings.Count(frozen.stderr.String(), "claim was lost") == 2 })
	equal(t, "untouched and claimed", p.count(`queue_name = 'async' AND headers = '{"type":"App\\Ping"}' AND delivered_at IS NOT NULL`), 2)
	equal(t, "rows", p.queues(), "async=2")
	p.write("finish", "")
	p.waitCount("true", 0)
	other.stop()

	p.seed("async", 1, 1) // it is a full member again
	p.waitCount("true", 0)
	frozen.stop()
}

func TestWorkerRefusesToStartWithoutTheSchema(t *testing.T) {
	t.Parallel()
	p := emptyProject(t)
	p.symfony("setup", "async")
	p.seed("async", 1, 1)
	contains(t, p.start("consume", "async", "--until-empty", "--exec=true").wait(1).all(), "run msgctl setup-transports")
	equal(t, "rows that nobody has claimed", p.count("delivered_at IS NULL"), 1)
	equal(t, "workers in stats", p.ok("stats", "async", "--format=json").transports()["async"]["workers"], nil)
	contains(t, p.start("pause", "async").wait(1).all(), "run msgctl setup-transports")
}

const allGrants = "GRANT USAGE ON SCHEMA msgctl TO worker; GRANT ALL ON ALL TABLES IN SCHEMA msgctl TO worker"

// asWorkersRole has msgctl log in with a role that has all rights on the queue's table, and these on the msgctl schema.
func (p *project) asWorkersRole(grants string) {
	p.exec(strings.ReplaceAll(`CREATE ROLE worker LOGIN PASSWORD '`+testenv.Password+`';
		GRANT ALL ON ALL TABLES IN SCHEMA public TO worker; GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO worker;`+grants, "worker", p.database))
	p.setenv("DATABASE_URL", strings.Replace(p.pg.URL(p.database), testenv.User, p.database, 1))
}

func TestWorkerRefusesToStartWithoutItsGrants(t *testing.T) {
	t.Parallel()
	const usage = "GRANT USAGE ON SCHEMA msgctl TO worker;"
	for name, grants := range map[string]string{
		"none":            "",
		"only SELECT":     usage + "GRANT SELECT ON ALL TABLES IN SCHEMA msgctl TO worker",
		"all but pauses":  usage + "GRANT ALL ON ALL TABLES IN SCHEMA msgctl TO worker; REVOKE ALL ON msgctl.pauses FROM worker",
		"all but history": usage + "GRANT ALL ON ALL TABLES IN SCHEMA msgctl TO worker; REVOKE DELETE ON msgctl.history FROM worker",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, "history: true"+fastRetries)
			p.seed("async", 1, 20)
			p.ok("pause", "async")
			p.asWorkersRole(grants)
			contains(t, p.start("consume", "async", "--until-empty", "--exec=true").wait(1).all(), "grant", "msgctl")
			equal(t, "rows that nobody has claimed", p.count("delivered_at IS NULL"), 20)
			contains(t, p.start("doctor", "-q").waitFailure().all(), "grant")
		})
	}
}

func TestRightThatIsLostLaterIsAnOutage(t *testing.T) {
	t.Parallel()
	p := newProject(t, fastRetries)
	p.asWorkersRole(allGrants)
	w := p.start("consume", "async", quickDeath, "--sleep=0.1", "--exec=true")
	p.waitWorkers(1)
	p.exec("REVOKE USAGE ON SCHEMA msgctl FROM " + p.database)
	w.waitLog("grant the role")
	p.seed("async", 1, 5)
	time.Sleep(time.Second) // in which it looks ten times
	equal(t, "rows that nobody has claimed", p.count("delivered_at IS NULL"), 5)
	p.exec("GRANT USAGE ON SCHEMA msgctl TO " + p.database)
	p.waitCount("true", 0)
	contains(t, w.stop().all(), "handled=5 forwarded=0 retried=0")
}

func TestAsPID1ItStopsOnSIGTERMAndLeavesNoZombies(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("async", 1, 5)
	namespaces := "-pf"
	if os.Getuid() != 0 { // root needs no user namespace, and in a chroot gets none
		namespaces += "Ur"
	}
	// Each handler leaves an orphan behind, which PID 1 inherits.
	outer := p.launch("", "unshare", namespaces, "--kill-child",
		tools.Msgctl, "consume", "async", "--exec", "(sleep 0.2; echo x >> orphans) & grep -q 9 || exit 0; echo x >> started; until [ -e go ]; do sleep 0.02; done")
	p.waitLines("orphans", 5)
	first := testenv.Children(outer.cmd.Process.Pid)[0]
	eventually(t, "the orphans are collected", func() bool { return len(testenv.Children(first)) == 1 })

	p.seed("async", 9, 9)
	p.waitLines("started", 1)
	must(t, syscall.Kill(first, syscall.SIGTERM))
	outer.waitLog("stopping")
	p.write("go", "")
	contains(t, outer.wait(0).all(), "handled=6")

	contains(t, p.launch("", "unshare", namespaces, tools.Msgctl, "consume", "async").wait(1).all(), "has no handler")
}

func TestDeathIsNotBlamedOnTheLastOfSeveralMessages(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("async", 1, 2)
	dead := p.start("consume", "async", quickDeath, "--concurrency=2", "--exec", gated)
	p.waitLines("started", 2)
	dead.signal(syscall.SIGKILL).wait(-1)
	p.exec("DELETE FROM messenger_messages WHERE id = 1") // as if it had been redelivered
	equal(t, "attempt", p.ok("consume", "async", quickDeath, "--limit=1", "--exec", "echo $MESSAGE_ATTEMPT").stdout.String(), "1\n")
}

func TestStopDuringAnOutageCostsNoAttempt(t *testing.T) {
	t.Parallel()
	p := projectWithOwnServer(t)
	p.seed("async", 1, 1)
	w := p.start("consume", "async", quickDeath, "--exec", gated)
	p.waitLines("started", 1)
	p.pg.Stop()
	p.write("go", "")
	contains(t, w.stop().all(), "will be delivered again")
	must(t, p.pg.Start())
	equal(t, "attempt", p.ok("consume", "async", quickDeath, "--limit=1", "--exec", "echo $MESSAGE_ATTEMPT").stdout.String(), "1\n")
}

func TestCommandThatOutlivesItsWorkerStillReadsTheWholeMessage(t *testing.T) {
	t.Parallel()
	const size = 2_000_000
	p := newProject(t, "")
	p.insert("async", `{"n":"`+strings.Repeat("x", size)+`"}`, `{"type":"A"}`)
	// timeout takes a process group of its own, so that the worker's death does not end it.
	w := p.start("consume", "async", `--exec=timeout 60 sh -c 'echo >> started x; until [ -e go ]; do sleep 0.02; done; wc -c > size'; true`)
	p.waitLines("started", 1)
	w.signal(syscall.SIGKILL).wait(-1)
	p.write("go", "")
	p.waitLines("size", 1)
	equal(t, "bytes read", p.lines("size")[0], fmt.Sprint(size+len(`{"n":""}`+"\n")))
}

func TestMessageThatKillsWorkersFailsEvenWithAShortRedeliverTimeout(t *testing.T) {
	t.Parallel()
	p := newProject(t, `
failure_transport: failed
transports:
  async: {dsn: 'doctrine://default?queue_name=async&redeliver_timeout=2', retry_strategy: {max_retries: 0}}
  failed: doctrine://default?queue_name=failed`)
	p.seed("async", 1, 1)
	for deaths := 0; p.queues() != "failed=1"; deaths++ {
		equal(t, "it has killed too many", deaths > 4, false)
		w := p.start("consume", "async", "--exec", gated)
		eventually(t, "it has run again, or failed", func() bool { return len(p.lines("started")) > deaths || p.queues() == "failed=1" })
		w.signal(syscall.SIGKILL).wait(-1)
	}
}

func TestOneKillLeavesEverySlotWorking(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("async", 1, 32)
	dead := p.start("consume", "async", quickDeath, "--concurrency=32", "--exec", gated)
	p.waitLines("started", 32)
	dead.signal(syscall.SIGKILL).wait(-1)
	// Each handler is quick, and notes how many run beside it.
	w := p.start("consume", "async", quickDeath, "--concurrency=32", "--exec", `mkdir -p running/$$; sleep 0.3; ls running | wc -l >> together; rmdir running/$$`)
	p.waitCount("true", 0)
	contains(t, w.stop().all(), "handled=32 forwarded=0 retried=0")
	equal(t, "several ran at once", slices.ContainsFunc(p.lines("together"), func(n string) bool { return !slices.Contains([]string{"1", "2", "3"}, n) }), true)
}
