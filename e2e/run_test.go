package e2e

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"msgctl/internal/testenv"
)

// deployment is copies of an application, beside a link named "current".
type deployment struct {
	model *project
	root  string
	count int
}

// add makes the next release, which does not go live yet.
func (r *deployment) add() *project {
	r.count++
	release := *r.model
	release.dir = fmt.Sprint(r.root, "/", r.count)
	must(release.t, os.CopyFS(release.dir, os.DirFS(r.model.dir)))
	must(release.t, os.RemoveAll(release.dir+"/var"))
	release.console("cache:warmup")
	return &release
}

func (r *deployment) link(release *project) {
	must(release.t, os.Symlink(release.dir, r.root+"/next"))
	must(release.t, os.Rename(r.root+"/next", r.root+"/current"))
}

func TestRunGoesThroughDeploysWithoutAGap(t *testing.T) {
	t.Parallel()
	r := &deployment{model: newTrial(t, testenv.Symfony), root: t.TempDir()}
	shared := func(name string) string { return "'" + r.root + "/" + name + "'" }
	r.model.does("timed", `Note::add(`+shared("timed")+`, "$job->do ".microtime(true).' '.basename(getcwd()))`)
	r.model.does("slow", `[Note::add(`+shared("slow")+`, $job->do), self::await(`+shared("go")+`.strtok(' '))]`)
	r.model.own(`
pools:
  main: {transports: [high, medium], concurrency: 2}
  reports: {transports: low, memory_limit: 1G}
  others: {transports: [json], time_limit: 1h}`)
	p := r.add()
	r.link(p)
	address := freeAddress(t)
	p.write("main.conf", "[supervisord]\nnodaemon=true\nlogfile=log\npidfile=pid\n[program:msgctl]\ncommand="+tools.Fast+" run --listen "+address+
		" --project-dir "+r.root+"/current\nautorestart=true\nstartsecs=0\nredirect_stderr=true\nstdout_logfile="+p.dir+"/output\n")
	supervisord := p.launch("", "supervisord", "-c", "main.conf")
	defer func() { _ = supervisord.cmd.Process.Signal(syscall.SIGTERM) }()
	contains(t, awaitAnswer(t, address+"/metrics", 200, `msgctl_ready{pool="main"} 1`), `pool="reports"`, `pool="others"`)
	awaitAnswer(t, address+"/readyz", 200, "ok")
	producer := p.startScript(`for ($n = 1; !file_exists(` + shared("enough") + `); ++$n, usleep(200_000)) {
		$bus->dispatch(new Job('timed '.microtime(true)), [new PriorityStamp('high')]);
		echo "\n$n";
	}`)

	// The handler of each round runs until the next release has handled a message, so a gap would never end.
	deploys, stoppedAt := scaled(2, 10), map[int]float64{}
	for n := 1; n <= deploys; n++ {
		p.dispatch(fmt.Sprint("medium:slow ", n))
		p.waitLines("../slow", n)
		next := r.add()
		r.link(next)
		if n%2 == 1 {
			next.ok("stop-workers")
		} else {
			p.console("messenger:stop-workers")
		}
		stoppedAt[n] = float64(time.Now().UnixMicro()) / 1e6
		eventually(t, "the new release is at work", func() bool {
			return slices.ContainsFunc(p.lines("../timed"), func(line string) bool { return strings.HasSuffix(line, fmt.Sprint(" ", n+1)) })
		})
		awaitAnswer(t, address+"/readyz", 200, "ok")
		p.write(fmt.Sprint("../go", n), "")
		p = next
	}
	p.write("../enough", "")
	sent := len(splitLines(producer.wait(0).stdout.String()))
	p.waitCount("true", 0)
	equal(t, "messages handled", []int{len(p.lines("../timed")), len(p.lines("../slow"))}, []int{sent, deploys})
	longest := 0.0
	for _, line := range p.lines("../timed") {
		fields := strings.Fields(line)
		sentAt, _ := strconv.ParseFloat(fields[1], 64)
		ranAt, _ := strconv.ParseFloat(fields[2], 64)
		release, _ := strconv.Atoi(fields[3])
		longest = max(longest, ranAt-sentAt)
		if release <= deploys && sentAt > stoppedAt[release] {
			t.Errorf("a message that was sent after the stop ran on release %d", release)
		}
	}
	t.Logf("the longest wait of %d messages was %.2f s", sent, longest)

	broken := r.add()
	broken.write("autoload.php", "<?php throw new Exception('broken');")
	r.link(broken)
	p.ok("stop-workers")
	awaitAnswer(t, address+"/readyz", 503, "exit status 255")
	awaitAnswer(t, address+"/healthz", 200, "ok")
	eventually(t, "workers says why", func() bool { return strings.Contains(p.ok("workers").all(), "exit status 255") })
	contains(t, p.findings(2), "exit status 255")
	contains(t, strings.Join(p.lines("../1/output"), "\n"), "Uncaught Exception: broken")
	r.link(p)
	awaitAnswer(t, address+"/readyz", 200, "ok")
	equal(t, "starts of run", strings.Count(supervisord.stop().all(), "spawned"), 1)
}

func TestWorkersOfAPoolRunAtMostTwiceItsConcurrency(t *testing.T) {
	t.Parallel()
	p := newProject(t, "pools: {main: {transports: [high], concurrency: 2, exec: '"+gated+"'}}")
	p.seed("high", 1, 10)
	run := p.start("run")
	for workers, handlers := range []int{2, 4, 4} {
		p.waitWorkers(workers + 1)
		p.waitLines("started", handlers)
		equal(t, "handlers", len(p.lines("started")), handlers)
		p.ok("stop-workers")
	}
	equal(t, "handlers once the third worker has had its time", len(p.lines("started")), 4)
	p.write("go", "")
	p.waitCount("true", 0)
	equal(t, "runs", len(p.lines("started")), 10)
	run.stop()
	equal(t, "workers", len(p.workers()), 0)
}

func TestRunWithoutPoolsConsumesAllAndLeavesNoProcessBehind(t *testing.T) {
	t.Parallel()
	p := newProject(t, "handler: {exec: 'echo $$ $PPID >> pids; sleep 600'}"+monitored)
	p.seed("low", 1, 1)
	run := p.start("run")
	p.waitLines("pids", 1)
	equal(t, "transports", p.workers()[0]["transports"], any([]any{"high", "medium", "low", "events"}))
	run.signal(syscall.SIGKILL)
	for pid := range strings.FieldsSeq(p.lines("pids")[0]) {
		eventually(t, "process "+pid+" is gone", func() bool {
			stat, err := os.ReadFile("/proc/" + pid + "/stat")
			return err != nil || strings.Contains(string(stat), ") Z ")
		})
	}
	equal(t, "unclaimed rows", p.count("delivered_at IS NULL"), 1)
}

func TestRunRefusesABadPoolBeforeItStartsAny(t *testing.T) {
	t.Parallel()
	p := newProject(t, monitored)
	p.seed("high", 1, 1)
	for pool, complaint := range map[string]string{
		"{transports: [hihg]}":                   `"hihg"`,
		"{transports: [low], concurency: 2}":     "pools.bad.concurency",
		"{transports: [low], concurrency: many}": "pools.bad.concurrency",
		"{transports: [low], until_empty: true}": "pools.bad.until_empty",
		"{concurrency: 2}":                       "names no transport",
		"[low]":                                  "names no transport",
	} {
		p.write("msgctl.yaml", "handler: {exec: 'true'}\npools: {good: {transports: [high]}, bad: "+pool+"}"+monitored)
		contains(t, p.start("run").wait(1).all(), complaint)
		contains(t, p.findings(2), strings.Trim(complaint, `"`))
	}
	p.write("msgctl.yaml", "\ufeffpools:\r\n\r\n  good:\r\n    transports: [high]\r\n")
	contains(t, p.start("run", "nope").wait(1).all(), `no pool "nope"`)
	equal(t, "rows", p.queues(), "high=1")
}

func TestMistakeInOnePoolLeavesTheOthersRunning(t *testing.T) {
	t.Parallel()
	p := newProject(t, "handler: {exec: 'true'}\npools: {good: {transports: [high]}, bad: {transports: [low], concurrency: 2}}"+monitored)
	address := freeAddress(t)
	run := p.start("run", "--listen", address)
	p.waitWorkers(2)
	p.edit("msgctl.yaml", "concurrency", "concurency")
	p.ok("stop-workers", "--wait")
	awaitAnswer(t, address+"/readyz", 503, "pools.bad.concurency")
	p.seed("high", 1, 1)
	p.waitCount("true", 0)
	run.stop()
}

func TestBrokenScheduleIsAnAlarm(t *testing.T) {
	t.Parallel()
	p := newFullShop(t, testenv.Symfony)
	p.write("src/Full/Broken.php", `<?php namespace App\Full; use Symfony\Component\Scheduler as S;
		#[S\Attribute\AsSchedule] final class Broken implements S\ScheduleProviderInterface {
			public function getSchedule(): S\Schedule { return file_exists('broken') ? throw new \Exception('no') : new S\Schedule(); } }`)
	p.recompile()
	p.write("broken", "")
	address := freeAddress(t)
	w := p.start("consume", "scheduler_default", "--listen", address)
	awaitAnswer(t, address+"/readyz", 503, "scheduler_default")
	eventually(t, "stats raises the alarm", func() bool { return p.status("stats", "-q") == 2 })
	contains(t, p.findings(2), "scheduler_default")
	contains(t, p.ok("workers").all(), "failing")
	w.stop()
	p.ok("stats", "-q")
}

func TestScheduleTicksInEveryWorkerOnRequest(t *testing.T) {
	t.Parallel()
	p := newFullShop(t, testenv.Symfony)
	p.own("transports: {scheduler_default: {every_worker: true}}")
	first, second := p.start("consume", "scheduler_default"), p.start("consume", "scheduler_default")
	eventually(t, "both have ticked", func() bool { return p.number("SELECT count(DISTINCT pid) FROM reports") == 2 })
	equal(t, "running", len(p.symfonyWorkers("running")), 2)
	first.stop()
	second.stop()
}
