package handler

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"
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
	written        int // of the latest record
	measuredAt     time.Time
}

func startWorker(l *launcher, p protocol) (*workerProcess, error) {
	stdin, records, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	w := &workerProcess{records: records, stdin: stdin, maxReply: p.maxReply()}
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
		w.unblock()
	}()
	return w, nil
}

// unblock ends a write that nobody will read, and a read once what is in the pipe has been taken.
func (w *workerProcess) unblock() {
	_ = w.records.SetWriteDeadline(time.Now())
	_ = w.replyPipe.SetReadDeadline(afterGrace())
}

// exchange sends a record, if there is one, and waits for one line. After an error the process must be abandoned.
func (w *workerProcess) exchange(ctx context.Context, record []byte) (line []byte, err error) {
	defer context.AfterFunc(ctx, w.unblock)()
	if len(record) > 0 {
		w.forgetLog()
		if w.written, err = w.records.Write(record); err != nil {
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
