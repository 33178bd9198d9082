// Package symfony asks a Symfony application for its settings, through the bridge's command msgctl:settings.
package symfony

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"msgctl/bridge"
)

// Console is how an application's bin/console is run.
type Console struct {
	Dir string
	// Command returns the whole command line, given the console's arguments.
	Command func(args ...string) []string
}

// Asker holds the options for asking an application.
type Asker struct {
	Timeout time.Duration
	// Visitor is set if the caller runs none of the application's handlers. It may
	// then be running as a different user than the application does.
	Visitor bool
	Env     []string // more variables for PHP
}

// Ask is a config.AskFunc. The answer comes on a pipe of its own. All else that PHP
// prints is thrown away, since it may hold a secret and would spoil the caller's output.
func (a Asker) Ask(ctx context.Context, console Console, env string, variables []string) (*Answer, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, a.Timeout,
		fmt.Errorf("it had not started after %v: see whether php bin/console list is as slow", a.Timeout))
	defer cancel()
	answers, pipe, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _, _ = answers.Close(), pipe.Close() }()

	args := console.Command(append([]string{"msgctl:settings", "--no-interaction", "--env=" + env, "--"}, variables...)...)
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir, cmd.SysProcAttr = console.Dir, &syscall.SysProcAttr{Setpgid: true}
	// PHP reads nothing from the second descriptor
	cmd.Env, cmd.ExtraFiles = append(append(cmd.Environ(), bridge.Variable), a.Env...), []*os.File{pipe, pipe}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	if a.Visitor {
		tidy, err := spareCache(cmd, env)
		if err != nil {
			return nil, err
		}
		defer tidy()
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("%q cannot be started (%w): install PHP, or give its command in handler.bridge", args[0], errors.Unwrap(err))
	}
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // the outcome is read from ProcessState
		// A process that PHP has started may keep the pipe open, so the read gets a deadline.
		_ = answers.SetReadDeadline(time.Now().Add(time.Second))
		_ = pipe.Close()
		close(exited)
	}()
	var answer Answer
	err = json.NewDecoder(answers).Decode(&answer)
	if err == nil { // PHP may still be writing its cache, and gets a second to finish
		defer time.AfterFunc(time.Second, cancel).Stop()
	}
	<-exited
	switch {
	case err == nil && answer.Settings != nil:
		return &answer, nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	default:
		return nil, fmt.Errorf("its console ended with %v: run php bin/console list to see its error, "+
			"and whether it has msgctl:settings; after msgctl setup-bridge, that takes a cache:clear", cmd.ProcessState)
	}
}
