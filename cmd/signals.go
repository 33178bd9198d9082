package cmd

import (
	"context"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
)

// signals is the two-stage stop: the first signal ends stop, and the second abort.
type signals struct {
	stop, abort context.Context
	received    chan os.Signal
	firstSignal atomic.Int64
	twice       atomic.Bool
}

func watchSignals() *signals {
	stop, endStop := context.WithCancel(context.Background())
	abort, endAbort := context.WithCancel(context.Background())
	s := &signals{stop: stop, abort: abort, received: make(chan os.Signal, 2)}
	signal.Notify(s.received, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(s.received, syscall.SIGHUP)
	}
	// A closed stdout or stderr then fails the write, and does not kill a worker in mid-message.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	go func() {
		first, _ := (<-s.received).(syscall.Signal)
		s.firstSignal.Store(int64(first))
		endStop()
		s.twice.Store(<-s.received == syscall.SIGINT)
		endAbort()
	}()
	return s
}

// add has more signals stop the command.
func (s *signals) add(more []syscall.Signal) {
	for _, one := range more {
		signal.Notify(s.received, one)
	}
}

// first returns the signal that ended stop, or 0.
func (s *signals) first() syscall.Signal { return syscall.Signal(s.firstSignal.Load()) }

func (s *signals) interruptedTwice() bool { return s.twice.Load() }

func (s *signals) close() {
	signal.Stop(s.received)
	close(s.received)
}
