package bridge

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"msgctl/internal/handler/process"
)

var errReplaced = errors.New("a deploy has replaced this release")

// Stop is how a worker and the application's PHP processes tell each other of a stop.
type Stop struct {
	// Begun ends when the worker is told to stop. Signal then returns the signal that told it, or 0.
	Begun  context.Context
	Signal func() syscall.Signal
	// Signals are the application's stop_worker_on_signals.
	Signals []syscall.Signal

	// StartedAt and Directory are the worker's. If messenger:stop-workers has come from
	// another directory since, a deploy has replaced its release, and Replaced is called.
	StartedAt time.Time
	Directory string
	Replaced  func(by string)
	replaced  sync.Once
	first     atomic.Pointer[string] // the directory that PHP first ran in
}

// Variables returns the environment variables by which the bridge tells whether the release has been replaced.
func (s *Stop) Variables() []string {
	if s == nil {
		return nil
	}
	return []string{fmt.Sprintf("MSGCTL_RELEASE=%.6f %s", float64(s.StartedAt.UnixMicro())/1e6, s.Directory)}
}

// NoteReplacedBy takes the directory of the release that the bridge says has replaced
// ours, or "" if none has. It reports whether the release has been replaced.
func (s *Stop) NoteReplacedBy(directory string) bool {
	if s == nil || directory == "" {
		return false
	}
	s.replaced.Do(func() { s.Replaced(directory) })
	return true
}

// noteRunningIn reports whether PHP has come up in another release than before, as it does when it is started through a link.
func (s *Stop) noteRunningIn(directory string) bool {
	if s == nil || directory == "" {
		return false
	}
	s.first.CompareAndSwap(nil, &directory)
	return *s.first.Load() != directory && s.NoteReplacedBy(directory)
}

// ForPHP returns a signal on which Symfony's worker finishes its message. Any other would end PHP in the middle of it.
func (s *Stop) ForPHP() syscall.Signal {
	if signal := s.Signal(); slices.Contains(s.Signals, signal) {
		return signal
	} else if len(s.Signals) > 0 {
		return s.Signals[0]
	}
	return syscall.SIGTERM
}

// passOn gives PHP, and none of its children, the signal that stops the worker. pid is the id that PHP reports for itself. If PHP
// runs in a container, that id means another process here, so no signal is sent unless pid is in the handler's process group.
func (s *Stop) passOn(to *process.Process, pid int) {
	if group, _ := syscall.Getpgid(pid); s == nil || pid <= 0 || group != to.PID() {
		return
	}
	go func() {
		select {
		case <-to.Exited():
		case <-s.Begun.Done():
			if s.Signal() != 0 {
				_ = syscall.Kill(pid, s.ForPHP())
			}
		}
	}()
}
