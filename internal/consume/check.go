package consume

import (
	"context"
	"errors"
	"maps"
	"slices"

	"msgctl/internal/transport"
)

// Check connects, and reports what would stop the worker from doing its job. A
// target that is merely unreachable must not hold up the others, so it passes.
func (w *Worker) Check(ctx context.Context) error {
	for _, s := range w.sources {
		if err := s.receiver.CheckReceive(ctx); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(w.destinations)) {
		d := w.destinations[name]
		err := d.sender.CheckSend(ctx)
		if errors.Is(err, transport.ErrUnreachable) {
			d.down.Store(true)
		} else if err != nil {
			return err
		}
	}
	for in := range w.recording {
		if err := in.Check(ctx); err != nil {
			return err
		}
	}
	for h, duties := range w.duties {
		if err := h.Start(ctx, *duties); err != nil {
			return err
		}
	}
	return nil
}

// Close ends the handlers' processes, after Check or Run.
func (w *Worker) Close() {
	for _, h := range w.handlers {
		h.Close()
	}
}
