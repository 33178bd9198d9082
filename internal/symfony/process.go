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

// exitPatience is how long PHP may take to exit, since it may still be writing its cache.
const exitPatience = time.Second

// Console is how an application's bin/console is run.
type Console struct {
	Dir string
	// Command returns the whole command line, given the console's arguments.
	Command func(args ...string) []string
}

// process is a running msgctl:settings. All that it prints outside its pipe is usually thrown away, since
// that may hold a secret and would spoil the caller's output.
type process struct {
	cmd                *exec.Cmd
	questions, answers *os.File
	decoder            *json.Decoder
	exited             chan struct{}
	tidy               func()
}

// start returns once the process has told the settings.
func start(ctx context.Context, options Options, variables []string) (*process, *Answer, error) {
	p, err := launch(options, variables)
	if err != nil {
		return nil, nil, err
	}
	var answer Answer
	err = p.exchange(ctx, options.Patience, func() error { return nil }, &answer)
	if err == nil && answer.Settings != nil {
		return p, &answer, nil
	}
	p.end()
	switch {
	case ctx.Err() != nil:
		return nil, nil, ctx.Err()
	case errors.Is(err, context.DeadlineExceeded):
		return nil, nil, fmt.Errorf("it had not started after %v: see whether php bin/console list is as slow", options.Patience)
	default:
		return nil, nil, fmt.Errorf("its console ended with %v: pass -v, or run php bin/console list to see its error, "+
			"and whether it has msgctl:settings; after installing the bridge, that takes a cache:clear", p.cmd.ProcessState)
	}
}

func launch(options Options, variables []string) (_ *process, err error) {
	args := options.Console.Command(append([]string{"msgctl:settings", "--no-interaction", "--env=" + options.Env, "--"}, variables...)...)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.SysProcAttr = options.Console.Dir, &syscall.SysProcAttr{Setpgid: true}
	cmd.Env = append(cmd.Environ(), bridge.Variable+"=1")
	if options.Output != nil {
		cmd.Stdout, cmd.Stderr, cmd.WaitDelay = options.Output, options.Output, exitPatience
	}
	p := &process{cmd: cmd, exited: make(chan struct{}), tidy: func() {}}

	answers, theirAnswers, errAnswers := os.Pipe()
	theirQuestions, questions, errQuestions := os.Pipe()
	defer func() { _, _ = theirAnswers.Close(), theirQuestions.Close() }()
	p.answers, p.questions, p.decoder = answers, questions, json.NewDecoder(answers)
	cmd.ExtraFiles = []*os.File{theirAnswers, theirQuestions}
	err = errors.Join(errAnswers, errQuestions)
	if err == nil && options.Visitor {
		p.tidy, err = spareCache(cmd, options.Env)
	}
	if err != nil {
		p.release()
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		p.release()
		return nil, fmt.Errorf("%q cannot be started (%w): install PHP, or give its command in handler.bridge", args[0], errors.Unwrap(err))
	}
	go func() {
		_ = cmd.Wait() // the outcome is read from ProcessState
		// A process that PHP has started may keep the pipes open.
		_ = answers.SetReadDeadline(time.Now().Add(exitPatience))
		_ = questions.SetWriteDeadline(time.Now())
		close(p.exited)
	}()
	return p, nil
}

// exchange calls send, and reads one line. It kills the process if that takes too long.
func (p *process) exchange(ctx context.Context, patience time.Duration, send func() error, into any) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	spare := context.AfterFunc(ctx, p.kill)
	err := send()
	if err == nil {
		err = p.decoder.Decode(into)
	}
	inTime := spare()
	if !inTime {
		return ctx.Err()
	}
	return err
}

func (p *process) kill() { _ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL) }

// end returns once the process is gone.
func (p *process) end() {
	_ = p.questions.Close()
	defer time.AfterFunc(exitPatience, p.kill).Stop()
	<-p.exited
	p.release()
}

func (p *process) release() {
	_, _ = p.questions.Close(), p.answers.Close()
	p.tidy()
}
