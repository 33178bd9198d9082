package cmd

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

// exitedWith is the exit status of a child process that has already printed its own error.
type exitedWith int

func (e exitedWith) Error() string { return fmt.Sprintf("exit status %d", int(e)) }

// runAsInit runs consume when msgctl is PID 1, as in a container. Processes that handlers leave behind become children of PID 1,
// which must reap them. A worker that reaped every child would also take the exit statuses of its own handlers away from the code
// that waits for them. So the worker runs as a child, and this process only passes signals on and reaps.
func runAsInit() error {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT,
		syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH)
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("start the worker from PID 1: %w: run msgctl under an init, such as tini", err)
	}
	child, err := os.StartProcess(self, os.Args, &os.ProcAttr{
		Files: []*os.File{os.Stdin, os.Stdout, os.Stderr},
		Sys:   &syscall.SysProcAttr{Setsid: true}, // or a Ctrl-C would reach it twice
	})
	if err != nil {
		return fmt.Errorf("start the worker from PID 1: %w: run msgctl under an init, such as tini", err)
	}
	go func() {
		for s := range signals {
			_ = child.Signal(s)
		}
	}()
	for {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, 0, nil); {
		case err == syscall.EINTR: //nolint:errorlint // a bare errno
		case err != nil:
			return fmt.Errorf("wait for the worker: %w", err)
		case pid == child.Pid && status.Signaled():
			return exitedWith(128 + int(status.Signal()))
		case pid == child.Pid:
			return exitedWith(status.ExitStatus())
		}
	}
}
