package bridge

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"msgctl/internal/handler/process"
)

var errStopped = errors.New("the application has stopped its workers")

// Stop is how a worker and the application's PHP processes tell each other of a stop.
type Stop struct {
	// Begun ends when the worker is told to stop. Signal then returns the signal that told it, or 0.
	Begun  context.Context
	Signal func() syscall.Signal
	// Signals are the application's stop_worker_on_signals.
	Signals []syscall.Signal

	// StartedAt is the worker's. Request stops the worker, so that its supervisor starts it on the new code and the new settings.
	StartedAt time.Time
	Request   func(reason string)
	requested sync.Once
	first     atomic.Pointer[string] // the directory that PHP first ran in
}

// NoteRequest takes the Unix time at which messenger:stop-workers was last run, and reports whether that stops the worker.
func (s *Stop) NoteRequest(at float64) bool {
	if s == nil || at*1e6 <= float64(s.StartedAt.UnixMicro()) {
		return false
	}
	s.requested.Do(func() { s.Request("messenger:stop-workers has been run") })
	return true
}

// noteRunningIn reports whether PHP has come up in another release than before, as it does when it is started through a link.
func (s *Stop) noteRunningIn(directory string) bool {
	if s == nil {
		return false
	}
	s.first.CompareAndSwap(nil, &directory)
	if *s.first.Load() == directory {
		return false
	}
	s.requested.Do(func() { s.Request("PHP has come up in another release, " + directory) })
	return true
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

// passOn gives PHP, and none of its children, the signal that stops the worker. pid is the id that PHP reports for itself.
func (s *Stop) passOn(to *process.Process, pid int) {
	if s == nil || !to.HasInGroup(pid) {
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
