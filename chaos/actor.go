package main

import (
	"os/exec"
	"sync"
	"syscall"
	"time"
)

type role string

const (
	producer role = "producer"
	relay    role = "relay"
	consumer role = "consumer"
	keyed    role = "keyed"    // relays and handles the ordered messages
	pools    role = "pools"    // msgctl run
	survivor role = "survivor" // works on the server that fails over
)

// actor is a process under a supervisor, which starts it again whenever it ends.
type actor struct {
	mu      sync.Mutex
	cmd     *exec.Cmd
	stopped bool
	gone    chan struct{}
}

func supervise(command func() *exec.Cmd) *actor {
	a := &actor{gone: make(chan struct{})}
	go func() {
		defer close(a.gone)
		for {
			cmd := command()
			cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
			a.mu.Lock()
			if a.stopped {
				a.mu.Unlock()
				return
			}
			if cmd.Start() == nil {
				a.cmd = cmd
			}
			a.mu.Unlock()
			_ = cmd.Wait() // one that cannot work shows as a run that never drains
			time.Sleep(100 * time.Millisecond)
		}
	}()
	return a
}

func (a *actor) signal(s syscall.Signal) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.cmd != nil {
		_ = a.cmd.Process.Signal(s) // it may be between two lives
	}
}

func (a *actor) stop() {
	a.mu.Lock()
	a.stopped = true
	a.mu.Unlock()
	a.signal(syscall.SIGKILL)
	<-a.gone
}
