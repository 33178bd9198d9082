package process

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"msgctl/internal/handler"
	"msgctl/internal/lines"
)

// ErrBadReply marks a line that answers no record.
var ErrBadReply = errors.New("the worker wrote a line that is no reply")

type badReply struct{ error }

func (badReply) Is(target error) bool { return target == ErrBadReply }

// BadReply returns an ErrBadReply in other words.
func BadReply(format string, args ...any) error { return badReply{fmt.Errorf(format, args...)} }

// Peer is a long-lived process that reads records from one pipe, and writes replies to another, a line at a time.
type Peer struct {
	*Process
	// We keep the child's end of its input too. What is left in it shows how far the child has read.
	records, input *os.File
	replyPipe      *os.File
	replies        *bufio.Reader
	maxReply       int
	sending        sync.WaitGroup
	unsent         int // bytes that could not be written
}

// StartPeer is Start for a process that writes its replies, of up to maxReply bytes, to file descriptor 3.
// attach gives it the pipe that it reads.
func (l *Launcher) StartPeer(cmd *exec.Cmd, maxReply int, attach func(records *os.File)) (*Peer, error) {
	p := &Peer{maxReply: maxReply}
	var replies *os.File
	var errRecords, errReplies error
	p.input, p.records, errRecords = os.Pipe()
	p.replyPipe, replies, errReplies = os.Pipe()
	defer func() { _ = replies.Close() }()
	err := errors.Join(errRecords, errReplies)
	var process *Process
	if err == nil {
		cmd.ExtraFiles = []*os.File{replies}
		attach(p.input)
		process, err = l.Start(cmd)
	}
	if err != nil {
		p.ClosePipes()
		return nil, err
	}
	return p.serve(process), nil
}

// serve completes a peer that has its pipes.
func (p *Peer) serve(process *Process) *Peer {
	p.Process, p.replies = process, bufio.NewReaderSize(p.replyPipe, 32<<10)
	go func() {
		<-p.exited
		if p.killAt.Load() == nil { // after an interrupt, its children have until killAt to reply
			p.unblock(afterGrace())
		}
	}()
	return p
}

// unblock ends a write that nobody will read, and a read at the deadline.
func (p *Peer) unblock(deadline time.Time) {
	_ = p.records.SetWriteDeadline(time.Now())
	_ = p.replyPipe.SetReadDeadline(deadline)
}

// InterruptWhen signals the process when ctx ends, with none if signal is 0. The process may then still reply for a
// moment, and must be abandoned. The result undoes this, and reports whether it came in time.
func (p *Peer) InterruptWhen(ctx context.Context, signal syscall.Signal) (spare func() bool) {
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		p.unblock(p.interrupt(signal))
		close(interrupted)
	})
	return func() bool {
		inTime := stop()
		if !inTime {
			<-interrupted
		}
		return inTime
	}
}

// Send writes records. An error shows as a missing reply.
func (p *Peer) Send(records []byte) {
	p.sending.Wait()
	p.write(records)
}

// SendInBackground does not wait for room in the pipe, since the process may be waiting for us to read a reply.
func (p *Peer) SendInBackground(records []byte) {
	p.sending.Wait()
	p.sending.Go(func() { p.write(records) })
}

func (p *Peer) write(records []byte) {
	p.log.forget()
	n, _ := p.records.Write(records)
	p.unsent += len(records) - n
}

// ReadLine waits for the next reply.
func (p *Peer) ReadLine() ([]byte, error) {
	var endTurn func()
	line, err := lines.Read(p.replies, func(_ []byte, size int) bool {
		if size > longReply && endTurn == nil {
			endTurn = readingLong.await()
		}
		return size <= p.maxReply
	})
	if endTurn != nil {
		defer endTurn()
	}
	switch {
	case errors.Is(err, bufio.ErrTooLong):
		return nil, BadReply("the worker's reply is too long: it is past the limit of %d MiB", p.maxReply>>20)
	case errors.Is(err, io.EOF):
		select { // so that its own exit status is the one reported
		case <-p.exited:
		case <-time.After(termGrace):
		}
	}
	return line.Bytes(), err
}

// HasLine reports whether ReadLine would return at once.
func (p *Peer) HasLine() bool {
	buffered, _ := p.replies.Peek(p.replies.Buffered())
	return bytes.IndexByte(buffered, '\n') >= 0
}

// HasWritten reports whether the process has written anything since the last line that was read.
func (p *Peer) HasWritten() bool { return p.replies.Buffered() > 0 || waitingIn(p.replyPipe) > 0 }

// Unread returns how many bytes wait in the process's input.
func (p *Peer) Unread() int { return waitingIn(p.input) }

func waitingIn(pipe *os.File) (n int) {
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { n, _ = unix.IoctlGetInt(int(fd), bytesWaiting) })
	}
	return n
}

// Abandon ends the process and its group, and returns how many bytes of its records it had left unread.
func (p *Peer) Abandon() (unread int) {
	p.Terminate()
	_ = p.records.Close()
	p.sending.Wait()
	unread = p.unsent + p.Unread()
	p.ClosePipes()
	return unread
}

// Retire ends the input of the process, which asks it to exit, and waits for that. heard gets the lines that it still writes.
func (p *Peer) Retire(heard func(line []byte)) {
	_ = p.records.Close()
	var reading sync.WaitGroup
	reading.Go(func() {
		for {
			line, err := p.ReadLine()
			if err != nil {
				return
			}
			heard(line)
		}
	})
	p.AwaitExit()
	reading.Wait()
	p.ClosePipes()
}

// ClosePipes is for a process that has exited.
func (p *Peer) ClosePipes() {
	for _, pipe := range []*os.File{p.records, p.input, p.replyPipe} {
		_ = pipe.Close()
	}
}

// JudgeSilence is for a process that has read a record, has given no reply because of cause, and has been abandoned.
// ctx is from handler.Request.Begin.
func (p *Peer) JudgeSilence(ctx context.Context, cause error) handler.Result {
	p.EndSessions()
	switch {
	case ctx.Err() != nil:
		p.NoteInterruption(ctx)
		return handler.Interrupted(ctx)
	case errors.Is(cause, ErrBadReply):
		p.launcher.NoteRestart(ByUnfitness)
		return handler.Failure(handler.Died, handler.DiedClass, "%v", cause)
	default:
		p.launcher.NoteRestart(ByDeath, "ending", p.State())
		return p.Failure(handler.Died, handler.DiedClass, "the worker ended without a reply on file descriptor 3: ")
	}
}

// NoteInterruption is NoteRestart for a process that was abandoned because ctx had ended.
func (p *Peer) NoteInterruption(ctx context.Context) {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		p.launcher.NoteRestart(ByTimeout)
	}
}

// ExplainEarlyEnd is for a process that has exited before it read any record. That is an outage if
// the command has worked before, as during a deploy, or after a signal or status 69. Otherwise the command is wrong.
func (p *Peer) ExplainEarlyEnd(hasWorkedBefore bool) error {
	if hasWorkedBefore || p.Status() == StatusUnavailable || p.Status() < 0 {
		return fmt.Errorf("the worker ended before it read a record: %s", p.Ending())
	}
	return p.launcher.CannotStart("it ended before it read a record: %s", p.Ending())
}
