package process

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"msgctl/internal/lines"
	"os"
	"strings"
	"sync"
	"time"
)

const (
	// maxLogLine is where a line is cut in two.
	maxLogLine = 16 << 20
	tailSize   = 2 << 10
)

// output passes on what a process logs, in whole lines, and remembers the end of it.
type output struct {
	ended chan struct{}

	mu   sync.Mutex
	tail []byte
}

func newOutput() *output { return &output{ended: make(chan struct{})} }

// copy returns at the end of the pipe, or soon after ctx has ended, since other processes may hold the pipe open.
func (o *output) copy(ctx context.Context, pipe *os.File, emit func(line []byte)) {
	defer close(o.ended)
	defer func() { _ = pipe.Close() }()
	defer context.AfterFunc(ctx, func() { _ = pipe.SetReadDeadline(afterGrace()) })()
	reader := bufio.NewReader(io.TeeReader(&lastReader{pipe: pipe}, o))
	for {
		line, err := lines.Read(reader, func(_ []byte, size int) bool { return size <= maxLogLine })
		if line.Size > 0 {
			emit(bytes.TrimSuffix(line.Bytes(), []byte("\n")))
		}
		if err != nil && line.Size <= maxLogLine {
			return
		}
	}
}

// lastReader reads a pipe until its deadline, and then what the pipe holds at that moment. A slow log thus cuts nothing off.
type lastReader struct {
	pipe *os.File
	rest io.Reader
}

func (r *lastReader) Read(into []byte) (int, error) {
	if r.rest == nil {
		n, err := r.pipe.Read(into)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return n, err
		}
		_ = r.pipe.SetReadDeadline(time.Time{})
		r.rest = io.LimitReader(r.pipe, int64(waitingIn(r.pipe)))
	}
	return r.rest.Read(into)
}

// Write remembers the end of the text.
func (o *output) Write(text []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.tail = append(o.tail, text...)
	o.tail = o.tail[max(0, len(o.tail)-tailSize):]
	return len(text), nil
}

func (o *output) forget() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.tail = o.tail[:0]
}

// last returns the end of what a process that has exited has logged.
func (o *output) last() string {
	select {
	case <-o.ended:
	case <-time.After(pipeGrace):
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	return strings.TrimSpace(string(o.tail))
}
