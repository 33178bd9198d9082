// Package bridge is the handler that runs a Symfony application's own handlers, in its own messenger:consume.
package bridge

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"msgctl/internal/config"
	"msgctl/internal/handler"
	"msgctl/internal/handler/process"
)

// Handler keeps a PHP process for each slot, and gives it one record at a time.
type Handler struct {
	*process.Pool[*child]
	launcher *process.Launcher
	family   family
	options  Options
	workload handler.Workload
	started  bool // the first process has said hello
	// writable has the connections that some process has seen writable, as keys. Those that hold a queue or an inbox are not among them.
	writable sync.Map
	// transactional lists, by the connection of an inbox, the transports to which the application can send in a transaction there.
	transactional map[string][]string

	warnedOfVersion, warnedOfBatches sync.Once
}

// New checks the application's console, and starts nothing.
func New(console *config.Handler, shared handler.Options, options Options) (*Handler, error) {
	launcher, err := process.NewLauncher(console, shared)
	h := &Handler{launcher: launcher, options: options, transactional: map[string][]string{}}
	for _, t := range options.Config.Transports {
		if t.Inbox != nil {
			h.transactional[t.Inbox.Connection] = options.Config.TransportsOn(t.Inbox.Connection)
		}
	}
	h.family.isOff = !*cmp.Or(options.Config.Fork, new(shared.Slots > 1))
	h.Pool = process.NewPool[*child](h, shared)
	return h, err
}

// Traits implements handler.Handler.
func (h *Handler) Traits() handler.Traits { return handler.Traits{Decodes: true, RecordsInbox: true} }

// Check has nothing to do, since New has looked for the program.
func (h *Handler) Check(context.Context) error { return nil }

// Start waits for the first process's hello, so that a broken application claims nothing.
func (h *Handler) Start(ctx context.Context, workload handler.Workload) error {
	h.workload = workload
	if len(workload.Transports) == 0 {
		return nil
	}
	err := h.BootFirst(ctx)
	h.started = true
	switch {
	case err == nil || errors.Is(err, errStopped):
		return nil
	case errors.Is(err, handler.ErrCannotStart):
		return err
	default:
		return h.launcher.CannotStart("%v", err)
	}
}

// Close implements handler.Handler.
func (h *Handler) Close() {
	h.Pool.Close()
	h.family.close()
	h.launcher.Close()
}

// Handle implements handler.Handler.
func (h *Handler) Handle(ctx context.Context, r *handler.Request) handler.Result {
	if !slices.Contains(h.workload.Transports, r.Transport) {
		return handler.Failure(handler.Fail, handler.RefusedClass,
			"the application has no transport %.200q: use failed:retry --to with one that it has", r.Transport)
	}
	record, err := h.encode(r, nil)
	if err != nil {
		return process.Unwritable(err)
	}
	for {
		c, err := h.Take()
		if err != nil {
			return h.launcher.Unstarted(err)
		}
		result := c.handle(ctx, r, record)
		h.giveBack(c)
		if result.Verdict != "" {
			return result
		}
	}
}

// Flush implements handler.Flusher. It takes the processes in turn, since it has only one slot.
func (h *Handler) Flush(ctx context.Context) {
	for range h.launcher.Slots {
		c, found := h.TakeIdle((*child).hasBatch)
		if !found {
			return
		}
		c.flush(ctx)
		h.giveBack(c)
	}
}

func (h *Handler) giveBack(c *child) {
	if c.state == fit {
		h.Put(c)
		return
	}
	if c.state == disconnected { // the other processes that have connected are likely to be so too
		h.DropIdle(func(idle *child) bool { return idle.answered })
	}
	h.Drop(c)
}
