package e2e

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"msgctl/internal/testenv"
)

// listen adds a listener to the application. Its code sees the event as $event.
func (p *project) listen(event, code string) {
	p.write("src/Trial/On"+event+".php", `<?php namespace App\Trial;
#[\Symfony\Component\EventDispatcher\Attribute\AsEventListener]
final class On`+event+` { public function __invoke(\Symfony\Component\Messenger\Event\`+event+` $event): void { `+code+` } }`)
	p.recompile()
}

// eachLongLivedKind gives the transport "async" a handler whose processes run some PHP as they boot, for each message and as they
// leave. That code can call note() and await(), as that of phpWorker can. settings are the transport's.
func eachLongLivedKind(t *testing.T, settings, boot, handle, leave string, test handlerTest) {
	t.Parallel()
	t.Run("worker", func(t *testing.T) {
		t.Parallel()
		p := newProject(t, "transports: {async: {dsn: 'doctrine://default?queue_name=async', "+settings+"}}")
		command := "--worker=exec " + p.phpWorker(handle)
		p.edit("worker.php", "while (false !== $line", boot+"\nwhile (false !== $line")
		p.edit("worker.php", "exit(0);\n}", "exit(0);\n}\n"+leave)
		test(t, p, func(flags ...string) *process {
			return p.start(append([]string{"consume", "async", command}, flags...)...)
		})
	})
	t.Run("bridge", func(t *testing.T) {
		t.Parallel()
		p := newTrial(t, testenv.Symfony)
		p.addAsyncToTrial()
		p.write("msgctl.yaml", "transports: {async: {"+settings+"}}")
		p.edit("autoload.php", "spl_autoload_register(", `function note($file, $line) { file_put_contents($file, "$line\n", FILE_APPEND); }
			function await($file) { while (!file_exists($file)) usleep(10000); }
			spl_autoload_register(`)
		p.listen("WorkerStartedEvent", boot)
		p.listen("WorkerMessageReceivedEvent", handle)
		p.listen("WorkerStoppedEvent", leave)
		test(t, p, func(flags ...string) *process { return p.start(append([]string{"consume", "async"}, flags...)...) })
	})
}

// slowBoot holds up every process but the first until the file "go" exists.
const slowBoot = `if (!@mkdir('first')) { note('booting', 1); await('go'); }`

func TestTimeOutDoesNotCountABoot(t *testing.T) {
	eachLongLivedKind(t, "timeout: 3s", slowBoot, `note('runs', 1); usleep(2000000);`, "", func(t *testing.T, p *project, consume func(...string) *process) {
		p.order("ack", "ack", "ack")
		w := consume("--concurrency=3")
		p.waitLines("booting", 2)
		time.Sleep(3500 * time.Millisecond) // the boot outlasts the time-out
		p.write("go", "")
		p.waitCount("queue_name = 'async'", 0)
		contains(t, w.stop().all(), "handled=3 forwarded=0 retried=0 failed=0 set_aside=0 postponed=0")
	})
}

func TestRateHoldsWhileProcessesBoot(t *testing.T) {
	eachLongLivedKind(t, "limits: {rate: 4/2s}", slowBoot, `note('starts', microtime(true)); usleep(3000000);`, "", func(t *testing.T, p *project, consume func(...string) *process) {
		p.order(slices.Repeat([]string{"ack"}, 9)...)
		w := consume("--concurrency=9")
		p.waitLines("booting", 3)
		time.Sleep(5 * time.Second) // in which the rate would allow further messages
		p.write("go", "")
		p.waitLines("starts", 9)
		w.stop()
		var starts []float64
		for _, line := range sorted(p.lines("starts")) {
			at, _ := strconv.ParseFloat(line, 64)
			starts = append(starts, at)
		}
		for i := range starts[4:] {
			equal(t, fmt.Sprint("five starts among ", starts, " span about a window"), starts[i+4]-starts[i] > 1.5, true)
		}
	})
}

func TestNothingIsClaimedForAProcessThatIsNotReady(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony)
	p.listen("WorkerStartedEvent", `if (!@mkdir('first')) { Note::add('booting', '1'); is_file('mended') || exit(1); }`)
	p.does("leave", `[$db->executeStatement('BEGIN'), $run > 1 ? $db->executeStatement('COMMIT') : $db->executeQuery('SELECT pg_terminate_backend(pg_backend_pid())')]`)
	p.dispatch("high:leave", "high:ok 1", "high:ok 2")
	w := p.start("consume", "high")
	p.waitLines("booting", 3)
	equal(t, "rows that are untouched", p.count("delivered_at IS NULL AND headers NOT LIKE '%Postponed%'"), 2)
	w.waitLog("waiting for the handler to start")
	p.write("mended", "")
	p.waitCount("true", 0)
	contains(t, w.stop().all(), "handled=3 forwarded=0 retried=0 failed=0 set_aside=0 postponed=1")
}

func TestLongLogLinesArriveWhole(t *testing.T) {
	const write = `foreach ([20000, 20000, 1500000] as $size) file_put_contents('php://stderr', json_encode(['text' => str_repeat('x', $size)])."\n");`
	eachLongLivedKind(t, "weight: 1", "", write, "", func(t *testing.T, p *project, consume func(...string) *process) {
		p.bulk = true
		for _, format := range []string{"text", "json"} {
			p.order(slices.Repeat([]string{"ack"}, 24)...)
			sizes := map[int]int{}
			for _, line := range splitLines(consume("--concurrency=4", "--until-empty", "--log-format="+format).wait(0).stderr.String()) {
				if strings.Contains(line, "xxxx") {
					sizes[len(line)-len(`{"text":""}`)]++
				}
			}
			equal(t, format+" lines by their size", sizes, map[int]int{20000: 48, 1500000: 24})
		}
	})
}

func TestProcessHasUntilTheStopsDeadlineToLeave(t *testing.T) {
	const leave = `note('leaving', 1); await('go'); note('left', 1);`
	eachLongLivedKind(t, "weight: 1", "", `note('runs', 1);`, leave, func(t *testing.T, p *project, consume func(...string) *process) {
		const killed = "killed a process that had not exited"
		p.order("ack")
		contains(t, consume("--limit=1", "--stop-timeout=0.5").wait(0).all(), killed)

		p.order("ack")
		before := len(p.lines("leaving"))
		w := consume()
		p.waitLines("runs", 2)
		w.signal(syscall.SIGTERM)
		p.waitLines("leaving", before+1)
		contains(t, w.signal(syscall.SIGTERM).wait(0).all(), killed)

		p.order("ack", "ack")
		limited := consume("--limit=1")
		p.waitLines("leaving", before+2)
		signalled := consume()
		p.waitLines("runs", 4)
		signalled.signal(syscall.SIGTERM)
		p.waitLines("leaving", before+3)
		time.Sleep(6 * time.Second) // of closing work
		p.write("go", "")
		equal(t, "a process was killed", strings.Contains(limited.wait(0).all()+signalled.wait(0).all(), killed), false)
		equal(t, "processes that finished", len(p.lines("left")), 2)
	})
}

func TestStalledLogHoldsUpNeitherMessagesNorAStop(t *testing.T) {
	t.Parallel()
	p := newProject(t, fastRetries)
	must(t, syscall.Mkfifo(p.dir+"/log", 0o600))
	reader, err := os.OpenFile(p.dir+"/log", os.O_RDWR, 0)
	must(t, err)
	defer func() { _ = reader.Close() }()
	worker := p.phpWorker(`fwrite(STDERR, str_repeat('x', 100000)."\n"); if ($n % 100 === 0 && $m['attempt'] === 1) $reply['result'] = 'retry';`)
	w := p.launch("", "sh", "-c", `exec "$0" consume async --worker="$1" 2>log`, tools.Fast, worker)
	p.seed("async", 1, 300)
	p.waitCount("true", 0)

	var read output
	must(t, reader.SetReadDeadline(time.Now().Add(time.Hour)))
	go func() { _, _ = io.Copy(&read, reader) }()
	eventually(t, "the gap is reported", func() bool { return strings.Contains(read.String(), "dropped lines of the log") })
	must(t, reader.SetReadDeadline(time.Now()))

	p.seed("async", 1, 300)
	p.waitCount("true", 0)
	w.stop()
}
