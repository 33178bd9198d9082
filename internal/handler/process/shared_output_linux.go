package process

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

// sharedOutput is the stdout and stderr of a parent and of all its children, since PHP cannot give a forked process others.
// It is a socket, on which the kernel names the writer of every byte. Each process thus still has a log of its own.
type sharedOutput struct {
	reader *net.UnixConn
	writer *os.File
	rest   *os.File // the log of the parent, and of any writer whose group has ended
	sorted chan struct{}

	mu   sync.Mutex
	logs map[int]*os.File // by process group
}

// newSharedOutput also returns the parent's log.
func newSharedOutput() (*sharedOutput, *os.File, error) {
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	ours := os.NewFile(uintptr(ends[0]), "output")
	defer func() { _ = ours.Close() }()
	s := &sharedOutput{writer: os.NewFile(uintptr(ends[1]), "output"), sorted: make(chan struct{}), logs: map[int]*os.File{}}
	errOption := syscall.SetsockoptInt(ends[0], syscall.SOL_SOCKET, syscall.SO_PASSCRED, 1)
	conn, errConn := net.FileConn(ours)
	log, rest, errPipe := os.Pipe()
	if err := errors.Join(errOption, errConn, errPipe); err != nil {
		return nil, nil, errors.Join(err, s.writer.Close())
	}
	s.reader, s.rest = conn.(*net.UnixConn), rest
	go s.sort()
	return s, log, nil
}

// add returns the log of the process that fork starts. What that process writes at once waits until it is known.
func (s *sharedOutput) add(fork func() (int, error)) (pid int, log *os.File, err error) {
	log, writer, err := os.Pipe()
	if err != nil {
		return 0, nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	pid, err = fork()
	if err != nil {
		_, _ = log.Close(), writer.Close()
		return 0, nil, err
	}
	s.logs[pid] = writer
	return pid, log, nil
}

// remove ends the log of a process that has exited. The notice goes through the socket, and so comes after all that the process wrote.
func (s *sharedOutput) remove(pid int) { _, _ = fmt.Fprintln(s.writer, pid) }

// close passes on what has been written so far.
func (s *sharedOutput) close() {
	_ = s.reader.CloseRead()
	<-s.sorted
	_, _ = s.reader.Close(), s.writer.Close()
}

func (s *sharedOutput) sort() {
	defer close(s.sorted)
	text, control := make([]byte, 64<<10), make([]byte, syscall.CmsgSpace(syscall.SizeofUcred))
	for {
		n, controlSize, _, _, err := s.reader.ReadMsgUnix(text, control)
		if err != nil || n == 0 {
			break
		}
		if pid := writerOf(control[:controlSize]); pid == os.Getpid() {
			s.endLogs(string(text[:n]))
		} else {
			_, _ = s.logOf(pid).Write(text[:n]) // nobody reads it after Launcher.Close
		}
	}
	_ = s.rest.Close()
}

func writerOf(control []byte) int {
	messages, _ := syscall.ParseSocketControlMessage(control)
	for _, message := range messages {
		if credentials, err := syscall.ParseUnixCredentials(&message); err == nil {
			return int(credentials.Pid)
		}
	}
	return -1
}

func (s *sharedOutput) logOf(pid int) *os.File {
	s.mu.Lock()
	defer s.mu.Unlock()
	if log := s.logs[pid]; log != nil {
		return log
	}
	if group, _ := syscall.Getpgid(pid); s.logs[group] != nil {
		return s.logs[group]
	}
	return s.rest
}

func (s *sharedOutput) endLogs(pids string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for word := range strings.FieldsSeq(pids) {
		pid, _ := strconv.Atoi(word)
		_ = s.logs[pid].Close()
		delete(s.logs, pid)
	}
}
