package supervise

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	bundle "msgctl/bridge"
	"msgctl/internal/config"
	"msgctl/internal/handler"
	"msgctl/internal/handler/bridge"
	"msgctl/internal/handler/process"
)

// Console starts Symfony's own messenger:consume.
type Console struct {
	*process.Launcher
	options bridge.Options
	flags   []string // that msgctl applies itself for the transports that it reads
}

// NewConsole checks the application's console, and starts nothing.
func NewConsole(console *config.Handler, shared handler.Options, options bridge.Options, flags []string) (*Console, error) {
	launcher, err := process.NewLauncher(console, shared)
	return &Console{launcher, options, flags}, err
}

// Consume returns when the worker has ended, and reports whether it ended well. It calls started with its process id.
// When stop ends, the worker is asked to finish its message. turnEnds is nil, or gives the time of each renewal's end.
func (c *Console) Consume(stop context.Context, transports []string, started func(pid int), turnEnds <-chan time.Time) (well bool) {
	names := strings.Join(transports, ",")
	p, err := c.start(transports, turnEnds)
	if err != nil {
		c.NoteRestart(process.ByDeath, "transports", names, "ending", err.Error())
		return false
	}
	started(p.PID())
	select {
	case <-p.Exited():
	case <-stop.Done():
		p.Signal(c.options.Stop.ForPHP())
		p.AwaitExit()
	}
	if p.Status() != 0 {
		// The process may have been only a shell around PHP, and PHP must not run on beside its successor.
		p.Terminate()
	}
	switch {
	case stop.Err() != nil:
	case p.Status() == 0:
		c.NoteRestart(process.ByItself, "transports", names)
	default:
		c.NoteRestart(process.ByDeath, "transports", names, "ending", p.State())
	}
	return p.Status() == 0 || stop.Err() != nil
}

// start passes each renewal of a turn on to the process, which can then stop by itself while msgctl is frozen.
func (c *Console) start(transports []string, turnEnds <-chan time.Time) (*process.Process, error) {
	if turnEnds == nil {
		return c.Start(c.Command(c.options.Consume(bridge.Supervised, c.flags, transports)...))
	}
	cmd := c.Command(c.options.Consume(bridge.InTurn, c.flags, transports)...)
	cmd.Env = append(cmd.Environ(), bundle.Variable+"=1")
	p, err := c.StartPeer(cmd, 0, func(renewals *os.File) { cmd.ExtraFiles = append(cmd.ExtraFiles, renewals) })
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			select {
			case end := <-turnEnds:
				p.Send(fmt.Appendf(nil, `{"turnEndsAt":%.3f}`+"\n", float64(end.UnixMilli())/1000))
			case <-p.Exited():
				p.ClosePipes()
				return
			}
		}
	}()
	return p.Process, nil
}
