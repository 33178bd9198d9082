package e2e

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"msgctl/internal/testenv"
)

type output struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (o *output) Write(b []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.Write(b)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.String()
}

type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr output
	exited         chan struct{}
}

func (p *project) launch(stdin string, program string, args ...string) *process {
	p.t.Helper()
	if program == "php" {
		program = p.stack.Program(program)
	}
	proc := &process{t: p.t, cmd: exec.Command(program, args...), exited: make(chan struct{})}
	proc.cmd.Dir, proc.cmd.Env, proc.cmd.WaitDelay = p.dir, p.env, time.Second
	proc.cmd.Stdin, proc.cmd.Stdout, proc.cmd.Stderr = strings.NewReader(stdin), &proc.stdout, &proc.stderr
	must(p.t, proc.cmd.Start())
	go func() {
		_ = proc.cmd.Wait()
		close(proc.exited)
	}()
	p.t.Cleanup(func() {
		_ = proc.cmd.Process.Kill()
		<-proc.exited
		if log := proc.stderr.String(); p.t.Failed() || strings.Contains(log, "DATA RACE") {
			p.t.Errorf("%.300s said:\n%.3000s", proc.cmd, log)
		}
	})
	return proc
}

// peakMegabytes waits for the process to exit.
func (proc *process) peakMegabytes() int {
	return testenv.PeakBytes(proc.cmd.Process.Pid, proc.exited) >> 20
}

// start runs msgctl in the background.
func (p *project) start(args ...string) *process {
	p.t.Helper()
	if p.isWorthRacing(args) {
		return p.launch("", tools.Msgctl, args...)
	}
	return p.launch("", tools.Fast, args...)
}

// isWorthRacing says which commands run under the race detector, given RACE=1.
func (p *project) isWorthRacing(args []string) bool {
	return (args[0] == "consume" || slices.Contains(args, "--handle")) && !p.bulk
}

// ok runs msgctl, which must succeed.
func (p *project) ok(args ...string) *process {
	p.t.Helper()
	return p.start(args...).wait(0)
}

// status runs msgctl, and returns its exit status.
func (p *project) status(args ...string) int {
	proc := p.start(args...)
	<-proc.exited
	return proc.cmd.ProcessState.ExitCode()
}

func (p *project) startSymfony(args ...string) *process {
	p.t.Helper()
	return p.launch("", "php", append([]string{tools.Peer}, args...)...)
}

func (p *project) symfony(args ...string) *process {
	p.t.Helper()
	return p.startSymfony(args...).wait(0)
}

// php runs code with Symfony's classes at hand.
func (p *project) php(code string, args ...string) string {
	p.t.Helper()
	p.write("script.php", "<?php require '"+tools.Peer+"';\n"+code)
	return p.launch("", "php", append([]string{"script.php"}, args...)...).wait(0).stdout.String()
}

func (proc *process) wait(status int) *process {
	proc.t.Helper()
	select {
	case <-proc.exited:
	case <-time.After(patience):
		proc.t.Fatalf("%s did not end", proc.cmd)
	}
	equal(proc.t, "exit status", proc.cmd.ProcessState.ExitCode(), status)
	return proc
}

// waitFailure is wait for any status but 0.
func (proc *process) waitFailure() *process {
	proc.t.Helper()
	<-proc.exited
	equal(proc.t, "it has succeeded", proc.cmd.ProcessState.Success(), false)
	return proc
}

func (proc *process) signal(s syscall.Signal) *process {
	proc.t.Helper()
	must(proc.t, proc.cmd.Process.Signal(s))
	return proc
}

func (proc *process) stop() *process {
	proc.t.Helper()
	return proc.signal(syscall.SIGTERM).wait(0)
}

func (proc *process) waitLog(text string) {
	proc.t.Helper()
	eventually(proc.t, "the log says "+text, func() bool { return strings.Contains(proc.stderr.String(), text) })
}

func (proc *process) waitLogTimes(text string, n int) {
	proc.t.Helper()
	eventually(proc.t, "the log repeats "+text, func() bool { return strings.Count(proc.stderr.String(), text) >= n })
}

func (proc *process) all() string { return proc.stdout.String() + proc.stderr.String() }

type object = map[string]any

func parseLines(t *testing.T, lines []string) []object {
	t.Helper()
	objects := make([]object, len(lines))
	for i, line := range lines {
		must(t, json.Unmarshal([]byte(line), &objects[i]))
	}
	return objects
}

func (proc *process) records() []object {
	proc.t.Helper()
	return parseLines(proc.t, splitLines(proc.stdout.String()))
}

func (p *project) failures() []object {
	p.t.Helper()
	return p.ok("failed:show", "--all", "--format", "json").records()
}

// phpWorker writes a worker handler and returns its command. The code sees the
// record as $m and its number as $n, and may change $reply.
func (p *project) phpWorker(code string) string {
	p.write("worker.php", `<?php
$out = fopen('php://fd/3', 'w');
function note(string $file, mixed $line): void { file_put_contents($file, "$line\n", FILE_APPEND); }
function await(string $file): void { while (!file_exists($file)) usleep(10000); }
while (false !== $line = fgets(STDIN)) {
    $m = json_decode($line, true);
    $n = $m['payload']['n'] ?? null;
    $reply = ['id' => $m['id'], 'result' => 'ack'];
    $last = false;
    `+code+`
    fwrite($out, json_encode($reply)."\n");
    if ($last) exit(0);
}`)
	return "php worker.php"
}

// gated is an exec handler that notes its payload in "started", and waits for a file named "go".
const gated = `cat >> started; until [ -e go ]; do sleep 0.02; done`
