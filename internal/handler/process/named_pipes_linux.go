package process

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// namedPipes are those of a Peer that cannot inherit any from us, and opens them by their names.
type namedPipes struct {
	*Peer
	dir string
	// standIn keeps the pipe of the replies from reading as ended before the process has opened it.
	standIn *os.File
}

func newNamedPipes(maxReply int) (*namedPipes, error) {
	dir, err := os.MkdirTemp("", "msgctl-")
	if err != nil {
		return nil, fmt.Errorf("make the pipes of a slot: %w", err)
	}
	n := &namedPipes{Peer: &Peer{maxReply: maxReply}, dir: dir}
	var errRecords, errReplies error
	n.input, n.records, errRecords = makeNamedPipe(filepath.Join(dir, "records"))
	n.replyPipe, n.standIn, errReplies = makeNamedPipe(filepath.Join(dir, "replies"))
	if err := errors.Join(errRecords, errReplies); err != nil {
		n.ClosePipes()
		n.release()
		return nil, fmt.Errorf("make the pipes of a slot: %w", err)
	}
	return n, nil
}

func makeNamedPipe(path string) (reader, writer *os.File, err error) {
	err = syscall.Mkfifo(path, 0o600)
	if err == nil {
		reader, err = os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	}
	if err == nil {
		writer, err = os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0)
	}
	return reader, writer, err
}

// release is called once the process has opened the pipes, or never will.
func (n *namedPipes) release() {
	_ = n.standIn.Close()
	_ = os.RemoveAll(n.dir)
}
