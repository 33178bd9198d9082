package handler

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// retireGrace is how long a worker has to exit once its input is closed.
const retireGrace = 3 * time.Second

var errReplyTooLong = errors.New("the worker's reply is too long")

// workerProcess is one long-lived child and its two pipes.
type workerProcess struct {
	*process
	// We keep the child's end of its input too. What is left in it after a death
	// shows whether the child had begun on the record.
	records, stdin *os.File
	replyPipe      *os.File
	replies        *bufio.Reader
	maxReply       int
	written        int // how many bytes of the latest record were written
	measuredAt     time.Time
	answered       string // the id of the latest record that it answered
	answeredAt     time.Time
	deferred       map[int]chan<- Result // by the number that it gave each message
	batchTimeout   time.Duration         // the longest time-out of the deferred messages
}

func startWorker(l *launcher, p protocol) (*workerProcess, error) {
	stdin, records, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	w := &workerProcess{records: records, stdin: stdin, maxReply: p.maxReply(), deferred: map[int]chan<- Result{}}
	var fd3 *os.File
	if w.replyPipe, fd3, err = os.Pipe(); err == nil {
		cmd := l.command(p.arguments()...)
		p.attach(cmd, stdin, fd3)
		w.process, err = l.start(cmd)
		_ = fd3.Close()
	}
	if err != nil {
		w.closePipes()
		return nil, err
	}
	w.replies = bufio.NewReader(w.replyPipe)
	go func() {
		<-w.exited
		if w.killAt.Load() == nil { // after an interrupt, its children have until killAt to reply
			w.unblock(afterGrace())
		}
	}()
	return w, nil
}

// unblock ends a write that nobody will read, and a read at the deadline.
func (w *workerProcess) unblock(deadline time.Time) {
	_ = w.records.SetWriteDeadline(time.Now())
	_ = w.replyPipe.SetReadDeadline(deadline)
}

// hasUnreadLine reports whether the process has written anything since its last reply.
func (w *workerProcess) hasUnreadLine() bool {
	fds := []unix.PollFd{{Events: unix.POLLIN}}
	if raw, err := w.replyPipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			fds[0].Fd = int32(fd)
			_, _ = unix.Poll(fds, 0)
		})
	}
	return w.replies.Buffered() > 0 || fds[0].Revents&unix.POLLIN != 0
}

// exchange sends a record, if there is one, and waits for one line. When ctx ends, the process is
// interrupted, and may still reply until it is due to be killed. After that or an error it must be abandoned.
func (w *workerProcess) exchange(ctx context.Context, record []byte, signal syscall.Signal) (line []byte, err error) {
	defer context.AfterFunc(ctx, func() { w.unblock(w.interrupt(signal)) })()
	if len(record) > 0 {
		w.forgetLog()
		// A failed write is no error if the process has ended, because it may have left a last line to read.
		if w.written, err = w.records.Write(record); err != nil && !w.hasExited() {
			return nil, err
		}
	}
	for {
		part, err := w.replies.ReadSlice('\n')
		line = append(line, part...)
		switch {
		case len(line) > w.maxReply:
			return nil, fmt.Errorf("%w: it is past the limit of %d MiB", errReplyTooLong, w.maxReply>>20)
		case errors.Is(err, io.EOF):
			w.waitExit(termGrace) // so that its own exit status is the one reported
			return nil, err
		case !errors.Is(err, bufio.ErrBufferFull):
			return line, err
		}
	}
}

// abandon ends the process and its group, and returns how much input it left unread.
func (w *workerProcess) abandon() int {
	w.terminate()
	_ = w.records.Close()
	unread, _ := io.Copy(io.Discard, w.stdin)
	w.closePipes()
	return int(unread)
}

// retire lets an idle process end by itself.
func (w *workerProcess) retire() {
	_ = w.records.Close()
	if !w.waitExit(retireGrace) {
		w.terminate()
	}
	w.closePipes()
}

func (w *workerProcess) closePipes() {
	for _, pipe := range []*os.File{w.records, w.stdin, w.replyPipe} {
		_ = pipe.Close()
	}
}
