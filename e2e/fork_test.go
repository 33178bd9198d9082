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

func (p *project) withOpcache() *project {
	p.env = append(p.env, tools.Opcache)
	return p
}

// forking has even a single slot forked.
func (p *project) forking() *project {
	settings, _ := os.ReadFile(p.dir + "/msgctl.yaml")
	p.write("msgctl.yaml", "fork: true\n"+string(settings))
	return p.withOpcache()
}

// newFamily has a job "tell", which notes its process, its parent, and whether its own code is shared.
func newFamily(t *testing.T, stack testenv.Stack) *project {
	p := newTrial(t, stack).withOpcache()
	p.does("tell", `Note::add('told', getmypid().' '.posix_getppid().' '.(int) (function_exists('opcache_is_script_cached') && opcache_is_script_cached(__FILE__)))`)
	p.ageCache()
	return p
}

// told returns one word of each line of a file.
func (p *project) told(file string, word int) (words []string) {
	for _, line := range p.lines(file) {
		words = append(words, strings.Fields(line)[word])
	}
	return words
}

func distinct(words []string) int { return len(slices.Compact(sorted(words))) }

func killProcess(t *testing.T, pid string, signal syscall.Signal) {
	n, err := strconv.Atoi(pid)
	must(t, err)
	must(t, syscall.Kill(n, signal))
}

func TestForkedSlotsShareTheirCodeAndNothingElse(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newFamily(t, stack)
		p.does("own", `[
			Note::add('own', implode(' ', [mt_rand(), uniqid('', true), str_shuffle('abcdefghijkl'), posix_getpgrp(), $_SERVER['REQUEST_TIME_FLOAT'],
				$db->fetchOne('SELECT pg_backend_pid()'), str_replace(' ', '', $db->fetchOne('SHOW application_name'))])),
			array_map(static fn ($fd) => Note::add('open', getmypid().' '.@readlink($fd)), glob('/proc/self/fd/*')),
			print 'begun by '.getmypid(), self::await('go'), fwrite(\STDERR, ' and ended by '.getmypid()."\n")]`)
		p.dispatch("high:tell", "high:own", "high:own", "high:own")
		w := p.start("consume", "high", "--concurrency=3")
		p.waitLines("own", 3)
		p.write("go", "")
		p.waitCount("true", 0)
		log := w.stop().all()

		equal(t, "its code is shared", p.told("told", 2), []string{"1"})
		for word, what := range []string{"random numbers", "unique ids", "shuffles", "groups", "times of starting", "sessions", "their names"} {
			equal(t, what, distinct(p.told("own", word)), 3)
		}
		owners := map[string][]string{}
		for _, line := range p.lines("open") {
			if pid, file, _ := strings.Cut(line, " "); strings.Contains(file, "/records") || strings.Contains(file, "/replies") {
				owners[file] = append(owners[file], pid)
			}
		}
		equal(t, "pipes", len(owners), 6)
		for file, pids := range owners {
			equal(t, "processes that have "+file, len(pids), 1)
			contains(t, log, fmt.Sprintf("begun by %s and ended by %[1]s\n", pids[0]))
		}
	})
}

func TestForkedSlotDiesAsAStartedOneDoes(t *testing.T) {
	t.Parallel()
	p := newFamily(t, testenv.Symfony)
	p.transports("high: {retry_strategy: {max_retries: 0}}")
	p.own("transports: {high: {timeout: 2s}}")
	p.does("last", `[fwrite(\STDERR, 'its last words'), posix_kill(getmypid(), 11)]`)
	p.does("stay", `exec('echo $$ '.getmypid().' '.posix_getppid().' | tr " " "\n" > new; mv new children; exec sleep 600')`)
	want := map[string]string{"exit127": "PHP exited", "memory": "Allowed memory size", "kill": "signal: killed",
		"last": "signal: segmentation fault: its last words", "child": "timeout of 2s"}
	for job := range want {
		p.dispatch("high:" + job)
	}
	w := p.start("consume", "high", "low", "--concurrency=2")
	p.waitCount("queue_name = 'failed'", len(want))
	for _, failure := range p.failures() {
		contains(t, failure["error"].(string), want[failure["payload"].(object)["do"].(string)])
	}
	p.dispatch("low:stay")
	p.waitLines("children", 3)
	w.signal(syscall.SIGKILL)
	p.waitChildrenGone()
}

func TestDeathOfTheParentCostsNoMessageAnAttempt(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			p := newFamily(t, testenv.Symfony)
			p.dispatch("high:tell", "high:wait")
			w := p.start("consume", "high", "--concurrency=2")
			p.waitLines("runs", 2)
			p.waitLines("told", 1)
			killProcess(t, p.told("told", 1)[0], signal)
			p.dispatch("high:stop", "high:tell") // which takes a new slot
			p.waitLines("told", 2)
			p.write("go", "")
			p.waitCount("true", 0)
			contains(t, w.stop().all(), "handled=4 forwarded=0 retried=1 failed=0")
			p.expectRuns(map[string]int{"tell": 2, "wait": 1, "stop": 2})
			equal(t, "parents", distinct(p.told("told", 1)), 2)
			equal(t, "its code is shared", p.told("told", 2), []string{"1", "1"})
		})
	}
}

func TestForkedSlotNeverRunsStaleCode(t *testing.T) {
	t.Parallel()
	p := newFamily(t, testenv.Symfony).forking()
	p.does("generate", `array_map(static fn ($n) => [file_put_contents('made.php', "<?php return $n;"), Note::add('made', (string) require './made.php')], [1, 2])`)
	p.ageCache()
	file := p.dir + "/src/Trial/Second.php"
	before, err := os.Stat(file)
	must(t, err)
	w := p.start("consume", "high")
	runInANewSlot := func(n int) {
		p.dispatch(fmt.Sprint("high:stop ", n), "high:version")
		p.waitCount("true", 0)
	}
	runInANewSlot(1)
	p.edit("src/Trial/Second.php", "old code", "its twin")
	must(t, os.Chtimes(file, time.Time{}, before.ModTime()))
	runInANewSlot(2)
	p.edit("src/Trial/Second.php", "its twin", "new code")
	p.edit("bin/console", "$input = new", "file_put_contents('console', implode(' ', $argv).\"\\n\", FILE_APPEND); $input = new")
	runInANewSlot(3)
	p.dispatch("high:generate")
	p.waitCount("true", 0)
	w.stop()
	equal(t, "versions", p.lines("versions"), []string{"old code", "its twin", "new code"})
	equal(t, "generated code", p.lines("made"), []string{"1", "2"})
	contains(t, strings.Join(p.lines("console"), "\n"), "bin/console messenger:consume")
}

func TestForkedSlotFollowsASwitchedLink(t *testing.T) {
	t.Parallel()
	r := &deployment{model: newFamily(t, testenv.Symfony).forking(), root: t.TempDir()}
	r.model.setenv("PLACES", r.root+"/places")
	old, next := r.add(), r.add()
	r.link(old)
	run := old.start("run", "--project-dir", r.root+"/current")
	old.dispatch("high:where")
	old.waitLines("../places", 1)
	r.link(next)
	next.ok("stop-workers")
	old.dispatch("high:where")
	old.waitLines("../places", 2)
	run.stop()
	equal(t, "releases", old.lines("../places"), []string{"1", "2"})
}

func TestSlotsAreForkedBehindAnyConsole(t *testing.T) {
	t.Parallel()
	for name, arrange := range map[string]func(*project){
		"options": func(p *project) { p.own("handler: {bridge: 'MARK=set php -d precision=7 bin/console --no-debug'}") },
		"a wrapper": func(p *project) {
			p.write("wrap.sh", "export MARK=set\nphp -d precision=7 ./bin/console \"$@\"\nexit $?\n")
			p.own("handler: {bridge: [sh, wrap.sh]}")
		},
		"the runtime component": func(p *project) {
			p.withRuntime()
			p.own("handler: {bridge: [env, MARK=set, php, -dprecision=7, bin/console]}")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newFamily(t, testenv.Symfony)
			p.does("set", `Note::add('set', getenv('MARK').' '.ini_get('precision'))`)
			arrange(p)
			p.dispatch("high:tell", "high:set")
			p.ageCache()
			p.drainBridged("--concurrency=2")
			equal(t, "its code is shared", p.told("told", 2), []string{"1"})
			equal(t, "what the command has set", p.lines("set"), []string{"set 7"})
		})
	}
}

// withRuntime gives the application the console of a new Symfony project, and the file that Composer would write for it.
func (p *project) withRuntime() {
	library := p.launch("", "php", "-r", `echo dirname(stream_resolve_include_path('Symfony/Component/Runtime/autoload.php'));`).wait(0).stdout.String()
	template, err := os.ReadFile(library + "/Internal/autoload_runtime.template")
	must(p.t, err)
	p.write("autoload_runtime.php", strings.NewReplacer("%runtime_class%", `'Symfony\Component\Runtime\SymfonyRuntime'`,
		"%runtime_options%", "['project_dir' => __DIR__]").Replace(string(template)))
	p.edit("autoload.php", "spl_autoload_register(", "require '"+library+"/autoload.php';\nspl_autoload_register(")
	p.write("bin/console", `#!/usr/bin/env php
<?php
require_once dirname(__DIR__).'/autoload_runtime.php';
return fn (array $context) => new Symfony\Bundle\FrameworkBundle\Console\Application(new App\Kernel($context['APP_ENV'], (bool) $context['APP_DEBUG']));`)
}

func TestSlotsStartByThemselvesWhereForkingIsNotSafe(t *testing.T) {
	t.Parallel()
	for takes, option := range map[string]string{
		"with the extension pcntl": "disable_functions=pcntl_fork", "with opcache.enable": "opcache.enable=0",
		"without opcache.file_cache_only": "opcache.file_cache_only=1", "": "",
	} {
		t.Run(option, func(t *testing.T) {
			t.Parallel()
			p := newFamily(t, testenv.Symfony)
			if option == "" {
				p.own("fork: false")
			} else {
				p.own("handler: {bridge: [php, -d, " + option + ", bin/console]}")
			}
			p.dispatch("high:tell")
			w := p.drainBridged("--concurrency=2")
			equal(t, "its parent", p.told("told", 1), []string{strconv.Itoa(w.cmd.Process.Pid)})
			advice := p.ok("doctor").all()
			equal(t, "doctor has advice", strings.Contains(advice, "shared their compiled code"), takes != "")
			contains(t, advice, takes)
			contains(t, w.all(), takes)
		})
	}
}
