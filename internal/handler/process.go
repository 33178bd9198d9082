package handler

import (
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// Exit statuses with a meaning. The first two are from sysexits.h.
const (
	statusFail          = 65
	statusUnavailable   = 69
	statusNotExecutable = 126
	statusNotFound      = 127
)

const (
	// termGrace is how long an interrupted handler has between SIGTERM and SIGKILL.
	termGrace = 2 * time.Second
	// pipeGrace is how long a dead process's pipes are read, if its children hold them open.
	pipeGrace = 250 * time.Millisecond
	tailSize  = 2 << 10
)

func afterGrace() time.Time { return time.Now().Add(pipeGrace) }

// process is a running child, the leader of its process group.
type process struct {
	cmd      *exec.Cmd
	exited   chan struct{}
	logEnded chan struct{}
	// sessionName is the application_name of its PostgreSQL sessions, unless it chooses its own.
	sessionName string
	// killAt is set once it has been interrupted.
	killAt atomic.Pointer[time.Time]

	mu   sync.Mutex
	tail []byte // the end of its stderr
}

func (p *process) copyLog(from io.Reader, to io.Writer) {
	defer close(p.logEnded)
	buf := make([]byte, 4<<10)
	for {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		p.mu.Lock()
		p.tail = append(p.tail, buf[:n]...)
		p.tail = p.tail[max(0, len(p.tail)-tailSize):]
		p.mu.Unlock()
		_, _ = to.Write(buf[:n]) // a full or closed log must not fail a message
	}
}

func (p *process) forgetLog() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tail = p.tail[:0]
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (p *process) waitExit(limit time.Duration) bool {
	select {
	case <-p.exited:
		return true
	case <-time.After(limit):
		return false
	}
}

// interrupt signals the whole group, once, and returns the time at which it is to be killed.
func (p *process) interrupt(signal syscall.Signal) time.Time {
	if p.killAt.CompareAndSwap(nil, new(time.Now().Add(termGrace))) {
		_ = syscall.Kill(-p.cmd.Process.Pid, signal)
	}
	return *p.killAt.Load()
}

// terminate ends the whole group, and returns once its leader is gone.
func (p *process) terminate() {
	// The leader is often only a shell, so its children get the time too.
	for deadline := p.interrupt(syscall.SIGTERM); syscall.Kill(-p.cmd.Process.Pid, 0) == nil && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	p.kill()
}

func (p *process) kill() {
	_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL)
	_ = p.cmd.Process.Kill() // in case it has left its group
	<-p.exited
}

// status is the exit status of a process that has exited, or -1 after a signal.
func (p *process) status() int { return p.cmd.ProcessState.ExitCode() }

func (p *process) couldNotStart() bool {
	return p.status() == statusNotExecutable || p.status() == statusNotFound
}

// ending says how a process that has exited ended, with the last of its stderr.
func (p *process) ending() string {
	select {
	case <-p.logEnded:
	case <-time.After(pipeGrace):
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if tail := strings.TrimSpace(string(p.tail)); tail != "" {
		return fmt.Sprintf("%v: %s", p.cmd.ProcessState, tail)
	}
	return p.cmd.ProcessState.String()
}

func (p *process) result(verdict Verdict, class, text string) Result {
	r := failure(verdict, class, "%s", text)
	r.Error.Code = strconv.Itoa(max(p.status(), 0))
	return r
}

// startFailure tells a machine that is short of something from a command that is wrong.
func (l *launcher) startFailure(err error) (Result, error) {
	for _, shortage := range []error{syscall.EAGAIN, syscall.ENOMEM, syscall.EMFILE, syscall.ENFILE, syscall.ETXTBSY} {
		if errors.Is(err, shortage) {
			return failure(Unavailable, errorClass, "start the handler: %v", err), nil
		}
	}
	return Result{}, l.cannotStart("%v", err)
}
