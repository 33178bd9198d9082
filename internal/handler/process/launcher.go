// Package process starts the child processes of handlers, keeps the long-lived ones ready, and makes sure that none outlives msgctl.
package process

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/handler"
)

// exitHint is when the log says that a process is slow to exit.
const exitHint = 10 * time.Second

// sessionVariable gives a process's PostgreSQL sessions their application_name.
const sessionVariable = "PGAPPNAME"

// Obstacle is what it would take for a command to fork its processes.
type Obstacle string

func (o Obstacle) Error() string { return "forking takes " + string(o) }

// Launcher starts the processes of one command.
type Launcher struct {
	handler.Options
	settings *config.Handler
	guard    guard
	missing  missingPrograms

	closed  context.Context // ends with Close
	close   context.CancelFunc
	copiers sync.WaitGroup
}

// NewLauncher checks the command, and starts nothing.
func NewLauncher(settings *config.Handler, opts handler.Options) (*Launcher, error) {
	l := &Launcher{Options: opts, settings: settings}
	l.closed, l.close = context.WithCancel(context.Background())
	return l, l.checkCommand()
}

// CannotStart returns a handler.ErrCannotStart on one line, with the next step.
func (l *Launcher) CannotStart(format string, args ...any) error {
	next := "correct the " + l.settings.Kind + " command"
	if l.settings.Kind == config.BridgeHandler {
		next = "check that php bin/console lists msgctl:settings, or run msgctl setup-bridge and then php bin/console cache:clear"
	}
	cause := strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " ")
	return fmt.Errorf("%w: %s: %s", handler.ErrCannotStart, cause, next)
}

// Command returns the configured command, with more arguments.
func (l *Launcher) Command(more ...string) *exec.Cmd {
	args := l.settings.Command(more...)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = l.settings.Dir
	// A process group of its own keeps Ctrl-C from the handler, and lets us end all the processes that it starts.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(cmd.SysProcAttr)
	return cmd
}

// Start runs cmd, and passes its stderr to the log. So it does with stdout, unless cmd has one.
// The error is a handler.ErrCannotStart, unless the machine is only short of something.
func (l *Launcher) Start(cmd *exec.Cmd) (*Process, error) {
	log, logWriter, err := os.Pipe()
	if err != nil {
		return nil, l.explainStart(err)
	}
	defer func() { _ = logWriter.Close() }()
	cmd.Stderr = logWriter
	if cmd.Stdout == nil {
		cmd.Stdout = logWriter
	}
	return l.start(cmd, log)
}

// start runs a command whose output comes out of log.
func (l *Launcher) start(cmd *exec.Cmd, log *os.File) (*Process, error) {
	if err := l.guard.start(); err != nil {
		l.Log.Warn("processes that a handler starts may outlive a killed msgctl", "error", err)
	}
	// Our name comes first, so that the user's own overrides it.
	sessionName := newSessionName()
	cmd.Env = append([]string{sessionVariable + "=" + sessionName}, cmd.Environ()...)
	if err := cmd.Start(); err != nil {
		_ = log.Close()
		return nil, l.explainStart(err)
	}
	return l.adopt(cmd.Process, sessionName, log, func() exit {
		_ = cmd.Wait() // the outcome is read from ProcessState
		return exitOf(cmd.ProcessState.Sys().(syscall.WaitStatus))
	}), nil
}

func newSessionName() string { return "msgctl handler " + rand.Text() }

// adopt looks after a process that has been started or forked.
func (l *Launcher) adopt(child *os.Process, sessionName string, log *os.File, wait func() exit) *Process {
	p := &Process{launcher: l, child: child, pid: child.Pid, sessionName: sessionName, exited: make(chan struct{}), log: newOutput()}
	l.guard.set(p.pid, true)
	go func() {
		p.exit = wait()
		l.guard.set(p.pid, false)
		close(p.exited)
	}()
	l.copiers.Go(func() { p.log.copy(l.closed, log, l.LogLine) })
	return p
}

func (l *Launcher) explainStart(err error) error {
	for _, shortage := range []error{syscall.EAGAIN, syscall.ENOMEM, syscall.EMFILE, syscall.ENFILE, syscall.ETXTBSY} {
		if errors.Is(err, shortage) {
			return fmt.Errorf("start the handler: %w", err)
		}
	}
	return l.CannotStart("%v", err)
}

// Unstarted returns the result for a message that has no process because of err. It stops the worker if the handler cannot start.
func (l *Launcher) Unstarted(err error) handler.Result {
	if errors.Is(err, handler.ErrCannotStart) {
		l.GiveUp(err)
	}
	if l.Taking.Err() != nil {
		return handler.Result{Verdict: handler.NotStarted}
	}
	return handler.Failure(handler.Unavailable, handler.DiedClass, "%v", err)
}

// Close is called once the processes have exited. What they left running in the background is not waited for.
func (l *Launcher) Close() {
	l.close()
	l.copiers.Wait()
	l.guard.close()
}
