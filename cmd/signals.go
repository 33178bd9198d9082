package cmd

import (
	"cmp"
	"context"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
	"time"

	"msgctl/internal/config"
)

// signals stops a command in two stages. The first signal ends the stop context, and the second ends the abort context.
type signals struct {
	stop, abort context.Context
	abortNow    func() // does what two signals do
	received    chan os.Signal
	firstSignal atomic.Int64
	twice       atomic.Bool
}

func watchSignals() *signals {
	stop, endStop := context.WithCancel(context.Background())
	abort, endAbort := context.WithCancel(context.Background())
	s := &signals{stop: stop, abort: abort, received: make(chan os.Signal, 2)}
	s.abortNow = func() {
		endStop()
		endAbort()
	}
	signal.Notify(s.received, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT)
	if !signal.Ignored(syscall.SIGHUP) { // nohup has it ignored, and it should stay so
		signal.Notify(s.received, syscall.SIGHUP)
	}
	// With SIGPIPE caught, a write to a closed stdout or stderr returns an error, and does not kill a worker in the middle of a message.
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

// deadline returns a context that ends with the second signal, or so long after the first. A timeout of 0 sets no limit.
func (s *signals) deadline(timeout time.Duration) context.Context {
	ctx, cancel := context.WithCancel(s.abort)
	context.AfterFunc(s.stop, func() { time.AfterFunc(cmp.Or(timeout, config.MaxDelay), cancel) })
	return ctx
}

// add makes further signals stop the command.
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
