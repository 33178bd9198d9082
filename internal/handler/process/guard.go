package process

import (
	"io"
	"os/exec"
	"strconv"
	"sync"
	"syscall"

	"msgctl/internal/config"
)

// guardScript remembers the last list of process groups that it was sent. Its
// input ends when msgctl does, however that happens, and it then kills them.
const guardScript = `trap '' HUP INT QUIT TERM
while read -r line; do groups=$line; done
for group in $groups; do kill -s KILL -- "-$group"; done`

// guard ends handlers' process groups after a SIGKILL of msgctl. The kernel's
// parent-death signal would reach only the shell, and not what it started.
type guard struct {
	once sync.Once
	cmd  *exec.Cmd

	mu     sync.Mutex
	input  io.WriteCloser
	groups map[int]bool
}

// start returns an error only the first time.
func (g *guard) start() (err error) {
	g.once.Do(func() {
		cmd := exec.Command(config.Shell, "-c", guardScript)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		var input io.WriteCloser
		input, err = cmd.StdinPipe()
		if err == nil {
			err = cmd.Start()
		}
		if err == nil {
			g.cmd, g.input, g.groups = cmd, input, map[int]bool{}
		}
	})
	return err
}

func (g *guard) set(group int, alive bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.cmd == nil {
		return
	}
	if alive {
		g.groups[group] = true
	} else {
		delete(g.groups, group)
	}
	var line []byte
	for group := range g.groups {
		line = append(strconv.AppendInt(line, int64(group), 10), ' ')
	}
	_, _ = g.input.Write(append(line, '\n')) // if the guard was killed, handlers still work
}

func (g *guard) close() {
	if g.cmd != nil {
		_ = g.input.Close()
		_ = g.cmd.Wait()
	}
}
