package handler

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"

	"msgctl/bridge"
	"msgctl/internal/config"
)

const shell = config.Shell

// plainProgram matches a command line that starts with a program's plain name.
var plainProgram = regexp.MustCompile(`^\s*([\w./-]+)(?:\s*$|\s+[^\s(])`)

// onlyVariables matches a command line of nothing but variables and comments.
var onlyVariables = regexp.MustCompile(`^\s*(?:exec\b)?((?:\s|\$\w+|\$\{\w+\})*)(?:#.*\s*)*$`)

// launcher starts a handler's processes, and makes sure that none outlives msgctl.
type launcher struct {
	settings *config.Handler
	opts     Options
	guard    guard
	missing  breakOffs // with status 126 or 127

	mu      sync.Mutex
	logs    map[*os.File]bool // stderr pipes that are still being copied
	copiers sync.WaitGroup
}

func (l *launcher) cannotStart(format string, args ...any) error {
	next := "correct the " + l.settings.Kind + " command"
	if l.settings.Kind == config.BridgeHandler {
		next = "check that php bin/console lists msgctl:bridge; after msgctl setup-bridge, that takes a cache:clear"
		if bridge.IsFirstRelease(l.settings.Dir) {
			next = "the application has the bridge of msgctl's first release, which cannot load in debug mode: " + updateBridge
		}
	}
	return fmt.Errorf("%w: %s: %s", ErrCannotStart, strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " "), next)
}

// check finds a syntax error or a missing program before any message is claimed.
func (l *launcher) check() error {
	var program string
	if line := l.settings.Text; line == "" {
		program = l.settings.Args[0]
	} else {
		// The shell would report success, and every message would be deleted.
		if m := onlyVariables.FindStringSubmatch(line); m != nil && strings.TrimSpace(os.ExpandEnv(m[1])) == "" {
			return l.cannotStart("it is empty once its variables are filled in")
		}
		if out, err := exec.Command(shell, "-n", "-c", line).CombinedOutput(); err != nil {
			return l.cannotStart("%s (%v)", strings.TrimSpace(string(out)), err)
		}
		m := plainProgram.FindStringSubmatch(line)
		// The shell knows its own keywords and builtins.
		if m == nil || !strings.Contains(m[1], "/") && exec.Command(shell, "-c", `command -v "$1"`, shell, m[1]).Run() == nil {
			return nil
		}
		program = m[1]
	}
	path := program
	if strings.Contains(path, "/") && !filepath.IsAbs(path) && l.settings.Dir != "" {
		path = filepath.Join(l.settings.Dir, path)
	}
	if _, err := exec.LookPath(path); err != nil {
		return l.cannotStart("%q is not found, or not executable", program)
	}
	return nil
}

// Check has nothing to do, since New has looked for the program.
func (l *launcher) Check(context.Context) error { return nil }

// Start has nothing to do for most kinds, whose first process starts with the first message.
func (l *launcher) Start(context.Context, Workload) error { return nil }

// command adds arguments to the configured command.
func (l *launcher) command(more ...string) *exec.Cmd {
	args := l.settings.Command(more...)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = l.settings.Dir
	// A process group of its own keeps Ctrl-C from the handler, and lets us end all the processes that it starts.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(cmd.SysProcAttr)
	return cmd
}

// start runs cmd, passing its stderr on and remembering the end of it.
func (l *launcher) start(cmd *exec.Cmd) (*process, error) {
	if err := l.guard.start(); err != nil {
		l.opts.Log.Warn("processes that a handler starts may outlive a killed msgctl", "error", err)
	}
	log, logWriter, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	// Our PGAPPNAME comes first, so that the user's own overrides it.
	sessionName := "msgctl handler " + rand.Text()
	cmd.Env = append([]string{"PGAPPNAME=" + sessionName}, cmd.Environ()...)
	cmd.Stderr = logWriter
	if cmd.Stdout == nil {
		cmd.Stdout = logWriter
	}
	err = cmd.Start()
	_ = logWriter.Close()
	if err != nil {
		_ = log.Close()
		return nil, err
	}
	p := &process{cmd: cmd, sessionName: sessionName, exited: make(chan struct{}), logEnded: make(chan struct{})}
	l.guard.set(cmd.Process.Pid, true)
	go func() {
		_ = cmd.Wait() // the outcome is read from ProcessState
		l.guard.set(cmd.Process.Pid, false)
		close(p.exited)
	}()
	l.track(log, true)
	l.copiers.Go(func() {
		if l.opts.LogLine == nil {
			p.copyLog(log, l.opts.Stderr)
		} else {
			lines := &lineWriter{emit: l.opts.LogLine}
			p.copyLog(log, lines)
			lines.flush()
		}
		l.track(log, false)
	})
	return p, nil
}

// endSessions ends the database sessions of a process that died in the middle of a message. PostgreSQL
// would notice the death only at the end of the statement, and would hold the session's locks until then.
func (l *launcher) endSessions(p *process) {
	if err := l.opts.EndSessions(p.sessionName); err != nil {
		l.opts.Log.Warn("cannot end the database sessions of a handler that was killed", "error", err)
	}
}

func (l *launcher) track(log *os.File, open bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.logs == nil {
		l.logs = map[*os.File]bool{}
	}
	if l.logs[log] = open; !open {
		delete(l.logs, log)
		_ = log.Close()
	}
}

// Close is called once the handler's processes have exited. What they left
// running in the background may still hold their stderr, and is not waited for.
func (l *launcher) Close() {
	l.mu.Lock()
	for log := range l.logs {
		_ = log.SetReadDeadline(afterGrace())
	}
	l.mu.Unlock()
	l.copiers.Wait()
	l.guard.close()
}
