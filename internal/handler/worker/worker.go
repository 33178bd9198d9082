// Package worker is the handler that keeps long-lived processes, and speaks the public protocol of docs/reference/handlers.md to them.
package worker

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/handler"
	"msgctl/internal/handler/process"
)

const (
	// memoryCheckInterval keeps the cost of --memory-limit off fast handlers.
	memoryCheckInterval = 100 * time.Millisecond
	// shortLife is how soon a process must exit, without having been sent a record, for that to be a failed boot.
	shortLife = time.Second
)

// Handler keeps a process for each slot.
type Handler struct {
	*process.Pool[*child]
	launcher *process.Launcher
	proven   atomic.Bool  // some process has read a record
	prefetch atomic.Int64 // as some process has last asked for
}

// child is one process. It says no hello, so it counts as ready at once, and a message begins only when the child reads it.
type child struct {
	*process.Peer
	startedAt  time.Time
	hasRead    bool   // any record
	gone       bool   // it has been abandoned
	bootErr    error  // why it never read a record
	prefetch   int    // how many records it takes ahead
	answered   string // the id of the last record that it has answered
	answeredAt time.Time
	measuredAt time.Time
}

func (c *child) abandon() (unread int) {
	c.gone = true
	return c.Abandon()
}

// New checks the command, and starts nothing.
func New(settings *config.Handler, opts handler.Options) (*Handler, error) {
	launcher, err := process.NewLauncher(settings, opts)
	if err != nil {
		return nil, err
	}
	if opts.MemoryLimit > 0 && !process.CanMeasureMemory {
		return nil, errors.New("--memory-limit can measure worker processes only on Linux: leave it out")
	}
	h := &Handler{launcher: launcher}
	h.Pool = process.NewPool[*child](h, opts)
	return h, nil
}

// Traits implements handler.Handler.
func (h *Handler) Traits() handler.Traits { return handler.Traits{} }

// Check has nothing to do, since New has looked for the program.
func (h *Handler) Check(context.Context) error { return nil }

// Start has nothing to do, since a process shows that it works only by reading a record.
func (h *Handler) Start(context.Context, handler.Workload) error { return nil }

// Close implements handler.Handler.
func (h *Handler) Close() {
	h.Pool.Close()
	h.launcher.Close()
}

// Boot implements process.Starter.
func (h *Handler) Boot(context.Context) (*child, error) {
	cmd := h.launcher.Command()
	peer, err := h.launcher.StartPeer(cmd, maxReply, func(records *os.File) { cmd.Stdin = records })
	return &child{Peer: peer, startedAt: time.Now()}, err
}

// End implements process.Starter.
func (h *Handler) End(c *child) error {
	switch {
	case c.gone:
		return c.bootErr
	case !c.HasExited():
		c.Retire(func([]byte) {})
		return nil
	}
	failedToBoot := !c.hasRead && time.Since(c.startedAt) < shortLife
	c.Abandon()
	if failedToBoot {
		return c.ExplainEarlyEnd(h.proven.Load())
	}
	c.NoteExit()
	return nil
}

// giveBack returns a process to the pool, unless it has gone or is past --memory-limit.
func (h *Handler) giveBack(c *child) {
	if c.gone {
		h.Drop(c)
		return
	}
	if limit := h.launcher.MemoryLimit; limit > 0 && time.Since(c.measuredAt) > memoryCheckInterval {
		c.measuredAt = time.Now()
		if size := c.ResidentBytes(); size > limit {
			h.launcher.NoteRestart(process.ByMemoryLimit, "bytes", size)
			h.Drop(c)
			return
		}
	}
	h.Put(c)
}
