// Package exec is the handler that runs a command for each message.
package exec

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"msgctl/internal/config"
	"msgctl/internal/handler"
	"msgctl/internal/handler/process"

	"golang.org/x/sys/unix"
)

// maxVariable is far above any real id or class name, and below what the kernel refuses.
const maxVariable = 32 << 10

// Handler starts a process for each message.
type Handler struct{ launcher *process.Launcher }

// New checks the command, and starts nothing.
func New(settings *config.Handler, opts handler.Options) (*Handler, error) {
	launcher, err := process.NewLauncher(settings, opts)
	return &Handler{launcher}, err
}

// Traits implements handler.Handler.
func (h *Handler) Traits() handler.Traits { return handler.Traits{} }

// Check has nothing to do, since New has looked for the program.
func (h *Handler) Check(context.Context) error { return nil }

// Close implements handler.Handler.
func (h *Handler) Close() { h.launcher.Close() }

// Handle implements handler.Handler.
func (h *Handler) Handle(ctx context.Context, r *handler.Request) handler.Result {
	variables, err := variablesOf(r)
	if err != nil {
		return handler.Failure(handler.Fail, handler.RefusedClass, "%v", err)
	}
	input, err := inputFile(r.Payload)
	if err != nil {
		return handler.Failure(handler.Unavailable, handler.ErrorClass, "store the handler's input: %v", err)
	}
	cmd := h.launcher.Command()
	cmd.Env = append(cmd.Environ(), variables...)
	cmd.Stdin, cmd.Stdout = input, h.launcher.Stdout
	p, err := h.launcher.Start(cmd)
	_ = input.Close()
	if err != nil {
		return h.launcher.Unstarted(err)
	}
	ctx, cancel := r.Begin(ctx)
	defer cancel()
	select {
	case <-p.Exited():
		return h.judge(p, r)
	case <-ctx.Done():
		// Even status 0 would not show that the work was done, because a shell's trap for the signal may exit with it.
		p.Terminate()
		p.EndSessions()
		return handler.Interrupted(ctx)
	}
}

func (h *Handler) judge(p *process.Process, r *handler.Request) handler.Result {
	switch status := p.Status(); {
	case status == 0:
		h.launcher.NoteSuccess()
		return handler.Result{Verdict: handler.Ack}
	case isClosed(h.launcher.Stdout):
		return h.launcher.Unstarted(errStdoutClosed)
	case status == process.StatusFail:
		return p.Failure(handler.Fail, handler.ErrorClass, "")
	case status == process.StatusUnavailable:
		return p.Failure(handler.Unavailable, handler.ErrorClass, "")
	case p.LackedProgram():
		return p.JudgeMissingProgram(r)
	case status < 0:
		p.Kill() // what it started must not run beside the retry
		p.EndSessions()
		return p.Failure(handler.Died, handler.DiedClass, "")
	default:
		return p.Failure(handler.Retry, handler.ErrorClass, "")
	}
}

func variablesOf(r *handler.Request) (variables []string, err error) {
	for _, variable := range [][2]string{
		{"MESSAGE_ID", r.MessageID}, {"MESSAGE_TYPE", r.Type},
		{"MESSAGE_TRANSPORT", r.Transport}, {"MESSAGE_ATTEMPT", strconv.Itoa(r.Attempt)},
	} {
		name, value := variable[0], variable[1]
		if len(value) > maxVariable || strings.ContainsRune(value, 0) {
			return nil, fmt.Errorf("%s holds a NUL byte or more than %d bytes, so it cannot be a variable: use a worker handler", name, maxVariable)
		}
		variables = append(variables, name+"="+value)
	}
	if r.Trace.Parent != "" {
		variables = append(variables, "TRACEPARENT="+r.Trace.Parent, "TRACESTATE="+r.Trace.State)
	}
	return variables, nil
}

// inputFile returns a file with the payload and a newline. From a pipe, a command could read a part of the payload and
// then a normal end of input, if msgctl were killed meanwhile.
func inputFile(payload []byte) (*os.File, error) {
	file, err := namelessFile()
	if err != nil {
		return nil, err
	}
	_, errPayload := file.WriteAt(payload, 0)
	_, errNewline := file.WriteAt([]byte("\n"), int64(len(payload)))
	if err := cmp.Or(errPayload, errNewline); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

var errStdoutClosed = fmt.Errorf("%w: msgctl's stdout is closed: keep its reader running, or redirect it", handler.ErrCannotStart)

// isClosed reports whether a pipe has lost its reader, which is no message's fault.
func isClosed(pipe *os.File) bool {
	fds := []unix.PollFd{{Fd: int32(pipe.Fd()), Events: unix.POLLOUT}}
	_, err := unix.Poll(fds, 0)
	return err == nil && fds[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
}
