package process

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/handler"
)

// Exit statuses with a meaning, from sysexits.h.
const (
	StatusFail        = 65
	StatusUnavailable = 69
)

const (
	// termGrace is how long an interrupted handler has between SIGTERM and SIGKILL.
	termGrace = 2 * time.Second
	// pipeGrace is how long a dead process's pipes are read, if its children hold them open.
	pipeGrace = 250 * time.Millisecond
)

func afterGrace() time.Time { return time.Now().Add(pipeGrace) }

// Process is a running child, the leader of its process group.
type Process struct {
	launcher *Launcher
	child    *os.Process
	pid      int
	exited   chan struct{}
	exit     exit // once it has exited
	log      *output
	// sessionName is the application_name of its PostgreSQL sessions, unless it chooses its own.
	sessionName string
	// killAt is set once it has been interrupted.
	killAt atomic.Pointer[time.Time]
}

// exit is how a process has ended.
type exit struct {
	status int
	text   string
}

func exitOf(status syscall.WaitStatus) exit {
	if status.Signaled() {
		return exit{-1, "signal: " + status.Signal().String()}
	}
	return exit{status.ExitStatus(), "exit status " + strconv.Itoa(status.ExitStatus())}
}

// PID returns its id, which is also that of its group.
func (p *Process) PID() int { return p.pid }

// HasInGroup reports whether an id that a program has given for itself is that of a process in this one's group.
// If the program runs in a container, its id means another process here.
func (p *Process) HasInGroup(pid int) bool {
	group, _ := syscall.Getpgid(pid)
	return pid > 0 && group == p.pid
}

// Exited is closed once it has exited.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// HasExited reports whether it has exited.
func (p *Process) HasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Signal signals the process alone.
func (p *Process) Signal(signal syscall.Signal) { _ = p.child.Signal(signal) }

// SignalGroup signals the process and all that it has started.
func (p *Process) SignalGroup(signal syscall.Signal) { _ = syscall.Kill(-p.PID(), signal) }

// interrupt signals the whole group, once, and returns the time at which it is to be killed.
func (p *Process) interrupt(signal syscall.Signal) time.Time {
	first := p.killAt.CompareAndSwap(nil, new(time.Now().Add(termGrace)))
	if first {
		p.SignalGroup(signal)
	}
	return *p.killAt.Load()
}

// Terminate interrupts the whole group, and returns once its leader is gone.
func (p *Process) Terminate() {
	deadline := p.interrupt(syscall.SIGTERM)
	// The leader is often only a shell, so its children get the time too.
	for syscall.Kill(-p.PID(), 0) == nil && time.Now().Before(deadline) {
		time.Sleep(10 * time.Millisecond)
	}
	p.Kill()
}

// Kill ends the whole group at once, and returns once its leader is gone.
func (p *Process) Kill() {
	p.SignalGroup(syscall.SIGKILL)
	p.Signal(syscall.SIGKILL) // in case it has left its group
	<-p.exited
}

// AwaitExit is for a process that has been asked to exit. It gets as long as a running handler gets in a stop.
func (p *Process) AwaitExit() {
	l := p.launcher
	hint := time.AfterFunc(exitHint, func() {
		l.Log.Warn("waiting for a process to exit: --stop-timeout sets a limit on that", "pid", p.PID())
	})
	defer hint.Stop()
	select {
	case <-p.exited:
	case <-l.Abort.Done():
	case <-time.After(cmp.Or(l.StopTimeout, config.MaxDelay)):
	}
	if !p.HasExited() {
		l.Log.Warn("killed a process that had not exited by --stop-timeout or a second signal", "pid", p.PID())
		p.Kill()
	}
}

// EndSessions ends the database sessions of a process that died in the middle of a message. PostgreSQL
// would notice the death only at the end of the statement, and would hold the session's locks until then.
func (p *Process) EndSessions() {
	if err := p.launcher.EndSessions(p.sessionName); err != nil {
		p.launcher.Log.Warn("cannot end the database sessions of a handler that was killed", "error", err)
	}
}

// Status returns the exit status of a process that has exited, or -1 after a signal.
func (p *Process) Status() int { return p.exit.status }

// State says how a process that has exited ended.
func (p *Process) State() string { return p.exit.text }

// Ending is State with the last of what the process logged.
func (p *Process) Ending() string {
	if last := p.log.last(); last != "" {
		return fmt.Sprintf("%s: %s", p.State(), last)
	}
	return p.State()
}

// Failure returns the result for a process that has exited. The error's text starts with prefix.
func (p *Process) Failure(verdict handler.Verdict, class, prefix string) handler.Result {
	result := handler.Failure(verdict, class, "%s%s", prefix, p.Ending())
	result.Error.Code = strconv.Itoa(max(p.Status(), 0))
	return result
}
