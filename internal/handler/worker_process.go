package handler

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// retireGrace is how long a worker has to exit once its input is closed.
const retireGrace = 3 * time.Second

var (
	errReplyTooLong = errors.New("the worker's reply is too long")
	errLate         = errors.New("the process did not start a record that was sent ahead")
)

// workerProcess is one long-lived child and its two pipes.
type workerProcess struct {
	*process
	// We keep the child's end of its input too. What is left in it after a death
	// shows whether the child had begun on the record.
	records, stdin *os.File
	replyPipe      *os.File
	replies        *bufio.Reader
	protocol       protocol

	sent         int      // bytes of records in all, whether or not they have been written yet
	written      chan int // gets how many of them were written, once no write is under way
	recordAt     int      // where the record that is to be answered begins among them
	wasSentAhead bool     // that record
	prefetch     int      // how many records it takes ahead
	series       *Series  // of that record; may be nil

	interruptedBy error // the end of a context, after which it is given no new record

	deadlineMu sync.Mutex
	unblocked  bool // the pipes' deadlines are final

	measuredAt   time.Time
	answered     string // the id of the latest record that it answered
	answeredAt   time.Time
	deferred     map[int]chan<- Result // by the number that it gave each message
	batchTimeout time.Duration         // the longest time-out of the deferred messages
}

func startWorker(l *launcher, p protocol) (*workerProcess, error) {
	stdin, records, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	w := &workerProcess{records: records, stdin: stdin, protocol: p, written: make(chan int, 1), deferred: map[int]chan<- Result{}}
	w.written <- 0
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
	w.deadlineMu.Lock()
	defer w.deadlineMu.Unlock()
	w.unblocked = true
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

func (w *workerProcess) hasBufferedLine() bool {
	buffered, _ := w.replies.Peek(w.replies.Buffered())
	return bytes.IndexByte(buffered, '\n') >= 0
}

// isSilentUntil waits for the process to write, and reports whether it had not done so at some time after the deadline.
func (w *workerProcess) isSilentUntil(deadline time.Time) bool {
	if w.replies.Buffered() > 0 {
		return false
	}
	w.limitRead(deadline)
	_, err := w.replies.Peek(1)
	w.limitRead(time.Time{})
	return errors.Is(err, os.ErrDeadlineExceeded) && time.Now().After(deadline) && !w.hasUnreadLine()
}

func (w *workerProcess) limitRead(deadline time.Time) {
	w.deadlineMu.Lock()
	defer w.deadlineMu.Unlock()
	if !w.unblocked {
		_ = w.replyPipe.SetReadDeadline(deadline)
	}
}

// send writes a record after all that were sent before it.
func (w *workerProcess) send(record []byte) error {
	w.forgetLog()
	w.recordAt, w.wasSentAhead, w.sent = w.sent, false, w.sent+len(record)
	before := <-w.written
	n, err := w.records.Write(record)
	w.written <- before + n
	return err
}

// exchange sends a record, if there is one, along with the rest of its series, and waits for one line. When ctx ends, the process
// is interrupted, and may still reply until it is due to be killed. After that or an error it must be abandoned.
func (w *workerProcess) exchange(ctx context.Context, record []byte, signal syscall.Signal) ([]byte, error) {
	if !w.wasSentAhead || len(record) > 0 || !w.hasBufferedLine() {
		defer context.AfterFunc(ctx, func() { w.unblock(w.interrupt(signal)) })()
	}
	if len(record) > 0 {
		// A failed write is no error if the process has ended, because it may have left a last line to read.
		if err := w.send(record); err != nil && !w.hasExited() {
			return nil, err
		} else if w.series != nil {
			w.series.sendAhead(w)
		}
	}
	for late := w.protocol.lateLine(); ; {
		if late != "" && w.series.Continues() && w.isSilentUntil(w.series.StartBy) {
			w.series.withdraw()
		}
		switch line, err := w.readLine(); {
		case err != nil || string(line) != late:
			return line, err
		case w.wasSentAhead:
			return nil, errLate
		}
		// The line was about the end of an earlier series.
	}
}

func (w *workerProcess) readLine() (line []byte, err error) {
	for {
		part, err := w.replies.ReadSlice('\n')
		line = append(line, part...)
		switch limit := w.protocol.maxReply(); {
		case len(line) > limit:
			return nil, fmt.Errorf("%w: it is past the limit of %d MiB", errReplyTooLong, limit>>20)
		case errors.Is(err, io.EOF):
			w.waitExit(termGrace) // so that its own exit status is the one reported
			return nil, err
		case !errors.Is(err, bufio.ErrBufferFull):
			return line, err
		}
	}
}

// abandon ends the process and its group, and reports whether it had read any of the record that is to be answered.
func (w *workerProcess) abandon() bool {
	w.terminate()
	_ = w.records.Close()
	written := <-w.written
	w.written <- written
	unread, _ := io.Copy(io.Discard, w.stdin)
	w.closePipes()
	return written-int(unread) > w.recordAt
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
