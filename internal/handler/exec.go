package handler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// maxVariable is far above any real id or class name, and below what the kernel refuses.
const maxVariable = 32 << 10

// execHandler starts a process for each message.
type execHandler struct{ *launcher }

func (h *execHandler) Handle(ctx context.Context, r *Request) (Result, error) {
	cmd := h.command()
	cmd.Env = cmd.Environ()
	for _, variable := range [][2]string{
		{"MESSAGE_ID", r.MessageID}, {"MESSAGE_TYPE", r.Type},
		{"MESSAGE_TRANSPORT", r.Transport}, {"MESSAGE_ATTEMPT", strconv.Itoa(r.Attempt)},
	} {
		name, value := variable[0], variable[1]
		if len(value) > maxVariable || strings.ContainsRune(value, 0) {
			return failure(Fail, refusedClass, "%s holds a NUL byte or more than %d bytes, so it cannot be a variable: use a worker handler", name, maxVariable), nil
		}
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	if r.Trace.Parent != "" {
		cmd.Env = append(cmd.Env, "TRACEPARENT="+r.Trace.Parent, "TRACESTATE="+r.Trace.State)
	}
	input, err := inputFile(r.Payload)
	if err != nil {
		return failure(Unavailable, errorClass, "store the handler's input: %v", err), nil
	}
	cmd.Stdin, cmd.Stdout = input, h.opts.Stdout
	p, err := h.start(cmd)
	_ = input.Close()
	if err != nil {
		return h.startFailure(err)
	}
	select {
	case <-p.exited:
	case <-ctx.Done():
		// Even status 0 would not show that the work was done, because a shell's trap for the signal may exit with it.
		p.terminate()
		h.endSessions(p)
		return Result{}, ctx.Err()
	}
	switch status := p.status(); {
	case status == 0:
		h.missing.succeeded()
		return Result{Verdict: Ack}, nil
	case h.stdoutClosed():
		return Result{}, fmt.Errorf("%w: msgctl's stdout is closed: keep its reader running, or redirect it", ErrCannotStart)
	case status == statusFail:
		return p.result(Fail, errorClass, p.ending()), nil
	case status == statusUnavailable:
		return p.result(Unavailable, errorClass, p.ending()), nil
	case p.couldNotStart():
		return h.judgeMissingProgram(r, p)
	case status < 0:
		p.kill() // what it started must not run beside the retry
		h.endSessions(p)
		return p.result(Retry, diedClass, p.ending()), nil
	default:
		return p.result(Retry, errorClass, p.ending()), nil
	}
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

func (h *execHandler) Trim(int) {}

// stdoutClosed reports whether the pipe that handlers print to has lost its reader, which is no message's fault.
func (h *execHandler) stdoutClosed() bool {
	fds := []unix.PollFd{{Fd: int32(h.opts.Stdout.Fd()), Events: unix.POLLOUT}}
	_, err := unix.Poll(fds, 0)
	return err == nil && fds[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
}
