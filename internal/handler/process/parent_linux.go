package process

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// parentVariable names the directory of the parent's pipes.
	parentVariable = "MSGCTL_PARENT"
	// parentPatience is how long the parent may take over a request. It is then killed, and its children go on.
	parentPatience = 5 * time.Second
	maxParentReply = 1 << 20
)

// Parent is a process that forks others on request. Nothing but their exit status depends on it afterwards.
type Parent struct {
	*Peer
	output   *sharedOutput
	asking   sync.Mutex
	children sync.WaitGroup
}

type parentReply struct {
	PID      int
	Status   syscall.WaitStatus
	Obstacle string
}

// StartParent returns once cmd is ready to fork. The error is an Obstacle if the command has said why it never will be.
func (l *Launcher) StartParent(ctx context.Context, cmd *exec.Cmd) (_ *Parent, err error) {
	p := &Parent{}
	pipes, err := newNamedPipes(maxParentReply)
	if err != nil {
		return nil, err
	}
	defer pipes.release()
	var log *os.File
	p.output, log, err = newSharedOutput()
	if err != nil {
		pipes.ClosePipes()
		return nil, err
	}
	cmd.Env = append(cmd.Environ(), parentVariable+"="+pipes.dir)
	cmd.Stdout, cmd.Stderr = p.output.writer, p.output.writer
	process, err := l.start(cmd, log)
	if err != nil {
		pipes.ClosePipes()
		p.output.close()
		return nil, err
	}
	p.Peer = pipes.serve(process)
	if err := p.awaitHello(ctx); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Parent) awaitHello(ctx context.Context) error {
	defer context.AfterFunc(ctx, p.Kill)()
	line, err := p.ReadLine()
	if err != nil {
		p.Kill()
		return fmt.Errorf("the parent of the slots ended as it started: %s", p.Ending())
	}
	var hello parentReply
	_ = json.Unmarshal(line, &hello) // anything else has no id
	if hello.Obstacle != "" {
		return Obstacle(hello.Obstacle)
	}
	if !p.HasInGroup(hello.PID) {
		return Obstacle("a command that leaves PHP in msgctl's container, and in its own process group")
	}
	watch, err := unix.PidfdOpen(hello.PID, 0)
	if err != nil {
		return Obstacle("Linux 5.3 or later, with pidfd_open allowed")
	}
	return unix.Close(watch)
}

// ask is called with asking locked.
func (p *Parent) ask(request map[string]any) (reply parentReply, err error) {
	text, _ := json.Marshal(request)
	defer time.AfterFunc(parentPatience, p.Kill).Stop()
	p.Send(append(text, '\n'))
	line, err := p.ReadLine()
	if err == nil {
		err = json.Unmarshal(line, &reply)
	}
	if err != nil {
		p.Kill()
		return reply, fmt.Errorf("the parent of the slots has ended: %s", p.Ending())
	}
	return reply, nil
}

// Fork is StartPeer for a copy of the parent, which gets further variables in its environment.
func (p *Parent) Fork(environment map[string]string, maxReply int) (*Peer, error) {
	pipes, err := newNamedPipes(maxReply)
	if err != nil {
		return nil, err
	}
	defer pipes.release()
	sessionName := newSessionName()
	environment[sessionVariable] = sessionName

	p.asking.Lock()
	defer p.asking.Unlock()
	pid, log, err := p.output.add(func() (int, error) { return p.fork(pipes.dir, environment) })
	if err != nil {
		pipes.ClosePipes()
		return nil, err
	}
	child, _ := os.FindProcess(pid) // which never fails on Unix
	p.children.Add(1)
	return pipes.serve(p.launcher.adopt(child, sessionName, log, func() exit { return p.await(pid) })), nil
}

func (p *Parent) fork(pipes string, environment map[string]string) (pid int, err error) {
	reply, err := p.ask(map[string]any{"pipes": pipes, "environment": environment})
	if err == nil && reply.PID <= 0 {
		err = errors.New("the parent of the slots cannot fork: the machine is short of memory or of processes")
	}
	return reply.PID, err
}

// await returns once a child has exited. The parent reaps it only then, so its id cannot go to another process meanwhile.
func (p *Parent) await(pid int) exit {
	defer p.children.Done()
	awaitExitOf(pid)
	p.output.remove(pid)
	p.asking.Lock()
	defer p.asking.Unlock()
	reply, err := p.ask(map[string]any{"reap": pid})
	if err != nil || reply.PID != pid {
		return exit{-1, "an unknown status"}
	}
	return exitOf(reply.Status)
}

func awaitExitOf(pid int) {
	watch, err := unix.PidfdOpen(pid, 0)
	if err != nil { // it is gone, or we have no descriptor left to watch it by
		_ = syscall.Kill(pid, syscall.SIGKILL)
		return
	}
	defer func() { _ = unix.Close(watch) }()
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		_, err = unix.Poll([]unix.PollFd{{Fd: int32(watch), Events: unix.POLLIN}}, -1)
	}
}

// Close waits for the children to exit, and then ends the parent.
func (p *Parent) Close() {
	p.children.Wait()
	_ = p.records.Close()
	select { // it exits by itself, so that a wrapper around it can tidy up
	case <-p.exited:
	case <-time.After(termGrace):
	}
	p.Kill()
	p.ClosePipes()
	p.output.close()
}
