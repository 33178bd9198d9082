package handler

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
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
	cmd.Stdin = asLine(r.Payload)
	cmd.Stdout = h.opts.Stdout
	cmd.WaitDelay = pipeGrace

	p, err := h.start(cmd)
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

// asLine adds a newline without copying a large payload. A short line goes into the pipe with one
// write, or handlers that pass it on to one file, as cat does, could mix their lines.
func asLine(payload []byte) io.Reader {
	const atomicPipeWrite = 4096
	tail := max(len(payload)+1-atomicPipeWrite, 0)
	return io.MultiReader(bytes.NewReader(payload[:tail]), bytes.NewReader(slices.Concat(payload[tail:], []byte("\n"))))
}

func (h *execHandler) Trim(int) {}

// stdoutClosed reports whether the pipe that handlers print to has lost its reader, which is no message's fault.
func (h *execHandler) stdoutClosed() bool {
	fds := []unix.PollFd{{Fd: int32(h.opts.Stdout.Fd()), Events: unix.POLLOUT}}
	_, err := unix.Poll(fds, 0)
	return err == nil && fds[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0
}
