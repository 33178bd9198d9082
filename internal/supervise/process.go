package supervise

import (
	"context"
	"strings"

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
// When stop ends, the worker is asked to finish its message.
func (c *Console) Consume(stop context.Context, transports []string, started func(pid int)) (well bool) {
	names := strings.Join(transports, ",")
	p, err := c.Start(c.Command(c.options.Consume(bridge.Supervised, c.flags, transports)...))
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
