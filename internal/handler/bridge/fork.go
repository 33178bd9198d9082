package bridge

import (
	"context"
	"errors"
	"os"
	"slices"
	"sync"

	bundle "msgctl/bridge"
	"msgctl/internal/handler/process"
)

// family keeps the parent that forks the slots. They then share their compiled code, as the children of php-fpm do.
type family struct {
	mu        sync.Mutex
	isOff     bool // each slot starts by itself
	hasWorked bool
	parent    *process.Parent
	leaving   sync.WaitGroup // parents that wait for their last children
}

// launch starts PHP in one of the two ways, and has greet wait for its boot.
func (h *Handler) launch(ctx context.Context, greet func(*process.Peer) error) error {
	f := &h.family
	f.mu.Lock()
	unlock := sync.OnceFunc(f.mu.Unlock)
	defer unlock()
	isNew, err := h.provideParent(ctx)
	if err != nil {
		return err
	}
	parent := f.parent
	if parent == nil {
		unlock()
		return h.startAlone(greet)
	}
	peer, err := parent.Fork(map[string]string{bundle.Variable: h.setup()}, maxReply)
	if err != nil {
		return err
	}
	if !isNew { // the first child boots alone, because PHP can crash when several fill an empty cache at once
		unlock()
	}
	err = greet(peer)
	unlock()
	if err != nil && peer.HasExited() && peer.Status() < 0 { // the cache may be damaged
		f.mu.Lock()
		defer f.mu.Unlock()
		f.dismiss(parent)
	}
	return err
}

func (h *Handler) startAlone(greet func(*process.Peer) error) error {
	cmd := h.launcher.Command(h.arguments()...)
	cmd.Env = append(cmd.Environ(), bundle.Variable+"="+h.setup())
	// Stdin stays empty, since a handler that read the records there would hang.
	peer, err := h.launcher.StartPeer(cmd, maxReply, func(records *os.File) { cmd.ExtraFiles = append(cmd.ExtraFiles, records) })
	if err != nil {
		return err
	}
	return greet(peer)
}

func (h *Handler) arguments() []string {
	return h.options.Consume(Piped, []string{"--sleep=0"}, h.workload.Transports)
}

// provideParent decides at the first boot whether slots are forked. After that, a parent that fails is a boot that
// fails. To start the slots by themselves then would take several times the memory that the worker has needed so far.
func (h *Handler) provideParent(ctx context.Context) (isNew bool, err error) {
	f := &h.family
	if f.isOff || f.parent != nil && !f.parent.HasExited() {
		return false, nil
	}
	f.dismiss(f.parent)
	f.parent, err = h.startParent(ctx)
	obstacle, isObstacle := errors.AsType[process.Obstacle](err)
	switch {
	case err == nil:
		f.hasWorked = true
		return true, nil
	case ctx.Err() != nil:
		return false, context.Cause(ctx)
	case isObstacle:
		h.launcher.Log.Info("each slot compiles the application for itself", "sharing_takes", string(obstacle))
	case f.hasWorked:
		return false, err
	default:
		h.launcher.Log.Warn("each slot compiles the application for itself", "error", err)
	}
	f.isOff = true
	return false, nil
}

func (h *Handler) startParent(ctx context.Context) (*process.Parent, error) {
	cfg := h.options.Config
	if takes := cfg.Answer.ForkingTakes; takes != "" && slices.Equal(h.launcher.Command().Args, cfg.Console.Command()) {
		return nil, process.Obstacle(takes) // which saves a boot
	}
	command := slices.Concat([]string{"msgctl:fork", "--env=" + cfg.Env, "--"}, h.arguments())
	return h.launcher.StartParent(ctx, h.launcher.Command(command...))
}

// dismiss has a parent fork no further slot. It is called with the family locked.
func (f *family) dismiss(parent *process.Parent) {
	if parent != nil && parent == f.parent {
		f.parent = nil
		f.leaving.Go(parent.Close)
	}
}

// close is called once all slots are gone.
func (f *family) close() {
	f.dismiss(f.parent)
	f.leaving.Wait()
}
