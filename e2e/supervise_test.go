package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"msgctl/internal/testenv"
)

func (p *project) symfonyWorkers(state string) (pids []int) {
	for _, w := range p.workers() {
		if w["kind"] == "symfony" && w["state"] == state {
			pids = append(pids, int(w["pid"].(float64)))
		}
	}
	return pids
}

func TestScheduleTicksInOneWorkerAtATime(t *testing.T) {
	t.Parallel()
	p := newFullShop(t, testenv.Symfony)
	p.ok("setup-transports")
	contains(t, p.ok("consume", "--all", "--until-empty").all(), "--until-empty leaves out", "scheduler_default")
	first := p.start("consume", "--all", "--heartbeat-timeout=6")
	p.waitReports(1)
	second := p.start("consume", "scheduler_default", "--heartbeat-timeout=6")
	second.waitLog("stands by")
	p.waitReports(p.number("SELECT count(*) FROM reports") + 2)
	equal(t, "processes that ticked", column[int](p, "SELECT DISTINCT pid FROM reports"), p.symfonyWorkers("running"))
	equal(t, "standing by", len(p.symfonyWorkers("standby")), 1)

	first.signal(syscall.SIGKILL)
	eventually(t, "the other has taken over", func() bool { return p.number("SELECT count(DISTINCT pid) FROM reports") == 2 })
	must(t, syscall.Kill(p.number("SELECT pid FROM reports ORDER BY id DESC LIMIT 1"), syscall.SIGKILL))
	second.waitLog("reason=died")
	eventually(t, "it has been restarted", func() bool { return p.number("SELECT count(DISTINCT pid) FROM reports") == 3 })

	last := p.number("SELECT pid FROM reports ORDER BY id DESC LIMIT 1")
	contains(t, p.ok("messenger:stop-workers", "--wait", "scheduler_default").all(), "They have ended")
	equal(t, "signal to its PHP process", syscall.Kill(last, 0), error(syscall.ESRCH))
	second.wait(0)
}

func TestTransportWithoutADriverIsRunBySymfony(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.write("config/packages/zone.yaml", `framework: {messenger: {transports: {
			files: 'directory://files', kept: 'directory://kept', medium: {failure_transport: kept}}}}`)
		p.dispatch("files:ok 1", "files:unrecoverable", "medium:unrecoverable", "high:ok 2")
		p.ok("setup-transports")
		w := p.start("consume", "high", "files", "medium")
		eventually(t, "all are done", func() bool { return len(p.lines("events")) == 4 && p.queues() == "failed=1" })
		contains(t, p.ok("workers").all(), "files medium (Symfony)")
		contains(t, w.stop().all(), "handled=1 ")
		left, _ := filepath.Glob(p.dir + "/*.message")
		equal(t, "failures that Symfony has kept", len(left), 1)
		if stack != testenv.Symfony {
			return
		}

		contains(t, p.start("consume", "kept").wait(1).all(), `"kept"`, "would be dropped")
		contains(t, p.start("consume", "files", "--exec=true").wait(1).all(), `"files"`, "no other handler")
		contains(t, p.start("pause", "files").wait(1).all(), "knows no pause")
		p.edit("config/packages/messenger.yaml", "failure_transport: failed", "")
		must(t, os.RemoveAll(p.dir+"/var"))
		contains(t, p.start("consume", "files").wait(1).all(), "give it a failure_transport")
	})
}

func TestStopSignalsAreTheApplicationsTooAndReachIt(t *testing.T) {
	onCurrentSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.write("config/packages/signals.yaml", "framework: {messenger: {stop_worker_on_signals: [SIGTERM, SIGUSR1]}}")
		// SIGHUP would end PHP in the middle of its message.
		for round, c := range []struct {
			sent  syscall.Signal
			heard string
		}{{syscall.SIGUSR1, "10"}, {syscall.SIGHUP, "15"}} {
			must(t, os.RemoveAll(p.dir+"/go"))
			p.dispatch("high:wait")
			w := p.start("consume", "high")
			p.waitLines("runs", round+1)
			w.signal(c.sent)
			p.waitLines("signals", round+1)
			p.write("go", "")
			contains(t, w.wait(0).all(), "handled=1 ")
			equal(t, "signal", p.lines("signals")[round], c.heard)
		}
	})
}

func TestOnlyTheNewReleaseRunsAfterADeploy(t *testing.T) {
	t.Parallel()
	const n = 120
	old := newTrial(t, testenv.Symfony)
	root := t.TempDir()
	old.setenv("PLACES", root+"/places")
	releases := map[string]*project{}
	for _, name := range []string{"one", "two"} {
		release := *old
		release.dir, releases[name] = root+"/"+name, &release
		must(t, os.CopyFS(release.dir, os.DirFS(old.dir)))
		must(t, os.RemoveAll(release.dir+"/var"))
	}
	p := releases["one"]
	p.dispatch(slices.Repeat([]string{"high:where"}, n)...)
	releases["two"].console("cache:warmup")
	must(t, os.Symlink("one", root+"/current"))
	p.write("main.conf", "[supervisord]\nnodaemon=true\nlogfile=log\npidfile=pid\n[program:msgctl]\ndirectory="+root+"/current\ncommand="+tools.Fast+
		" consume high --concurrency=2\nautorestart=true\nstartsecs=0\nredirect_stderr=true\nstdout_logfile="+p.dir+"/output\n")
	supervisord := p.launch("", "supervisord", "-c", "main.conf")
	defer supervisord.stop()
	places := func() []string { return p.lines("../places") }
	eventually(t, "messages are in flight", func() bool { return len(places()) > 2 })

	equal(t, "directory", p.workers()[0]["directory"], any(root+"/one"))

	p.dispatch(slices.Repeat([]string{"high:where"}, n)...)
	must(t, os.Symlink("two", root+"/next"))
	must(t, os.Rename(root+"/next", root+"/current"))
	releases["one"].console("messenger:stop-workers") // each release has its own cache
	ranBefore := len(places())
	p.dispatch("high:where")
	p.waitCount("true", 0)
	equal(t, "messages handled", len(places()), 2*n+1)
	equal(t, "releases, but for the messages in hand", slices.Compact(places()[min(ranBefore+2, 2*n):]), []string{"two"})
	equal(t, "directory", p.workers()[0]["directory"], any(root+"/two"))
	contains(t, supervisord.all(), "exit status 0; expected")
}

func TestStopWorkersWaitsOrNamesThoseThatRun(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("async", 1, 1)
	w := p.start("consume", "async", "--exec", gated)
	p.waitLines("started", 1)
	equal(t, "version", "msgctl "+p.workers()[0]["version"].(string)+"\n", p.ok("version").all())
	contains(t, p.start("stop-workers", "--wait=0.3").wait(2).all(), "the worker of async", "still running")
	waiting := p.start("stop-workers", "--wait")
	eventually(t, "it has asked", func() bool { return strings.Contains(waiting.all(), "Asked 1 worker") })
	p.write("go", "")
	waiting.wait(0)
	equal(t, "rows", p.queues(), "")
	w.wait(0)
}

func TestWaitingForWorkersEndsAtAnErrorThatIsNoOutage(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	w := p.start("consume", "async", "--exec=true")
	p.waitWorkers(1)
	p.exec("ALTER TABLE msgctl.workers DROP directory") // which a listing needs, and a heartbeat does not
	contains(t, p.start("stop-workers", "--wait=20s").wait(1).all(), "Asked 1 worker", "out of date", "run msgctl setup-transports")
	w.wait(0)
}

func TestWorkerRefusesAnOlderSchemaUntilItIsMigrated(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.exec("ALTER TABLE msgctl.workers DROP directory, DROP version, DROP running; DELETE FROM msgctl.schema_version WHERE version > 3")
	contains(t, p.start("consume", "async", "--until-empty", "--exec=true").wait(1).all(), "version 3", "run msgctl setup-transports")
	p.ok("stats")
	p.ok("setup-transports")
	w := p.start("consume", "async", "--exec=true")
	p.waitWorkers(1)
	eventually(t, "the directory is known", func() bool { return p.workers()[0]["directory"] == p.dir })
	equal(t, "warnings", strings.Count(w.stop().all(), "WARN"), 0)
}
