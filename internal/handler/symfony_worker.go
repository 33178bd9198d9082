package handler

import (
	"context"
	"slices"
	"strings"
	"syscall"

	"msgctl/internal/config"
)

// SymfonyWorkers starts Symfony's own messenger:consume, for transports that msgctl has no driver for.
type SymfonyWorkers struct{ launcher *launcher }

// NewSymfonyWorkers checks the application's console, and starts nothing.
func NewSymfonyWorkers(console *config.Handler, opts Options) (*SymfonyWorkers, error) {
	l := &launcher{settings: console, opts: opts}
	return &SymfonyWorkers{l}, l.check()
}

// Close is called once all the workers have ended.
func (s *SymfonyWorkers) Close() { s.launcher.Close() }

// Run returns when the worker has ended, and reports whether it ended well. It calls started with its process id.
// When stop ends, the worker is asked to finish its message. When abort ends, it is killed.
func (s *SymfonyWorkers) Run(stop, abort context.Context, transports []string, started func(pid int)) (well bool) {
	l, names := s.launcher, strings.Join(transports, ",")
	p, err := l.start(l.command(slices.Concat([]string{"messenger:consume"}, l.opts.consumeFlags(), transports)...))
	if err != nil {
		l.restarted(byDeath, "transports", names, "ending", err.Error())
		return false
	}
	started(p.cmd.Process.Pid)
	defer context.AfterFunc(stop, func() { _ = p.cmd.Process.Signal(l.opts.Bridge.Stop.forPHP()) })()
	defer context.AfterFunc(abort, func() { _ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL) })()
	<-p.exited
	if p.status() != 0 {
		// The process may have been only a shell around PHP, and PHP must not run on beside its successor.
		p.terminate()
	}
	switch {
	case stop.Err() != nil:
	case p.status() == 0:
		l.restarted(byItself, "transports", names)
	default:
		l.restarted(byDeath, "transports", names, "ending", p.cmd.ProcessState.String())
	}
	return p.status() == 0 || stop.Err() != nil
}
