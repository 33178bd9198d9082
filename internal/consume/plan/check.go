package plan

import (
	"context"
	"errors"

	"msgctl/internal/transport"
)

// Check connects, starts the handlers, and reports what would stop a worker from doing its job. A destination that is
// merely unreachable is no error, because it must not hold up the others. Its element of unreachable is then true.
func (p *Plan) Check(ctx context.Context) (unreachable []bool, err error) {
	for _, s := range p.Sources {
		if err := s.Receiver.CheckReceive(ctx); err != nil {
			return nil, err
		} else if s.Limiter == nil {
			continue
		}
		if err := s.Limiter.Check(ctx); err != nil {
			return nil, err
		}
	}
	unreachable = make([]bool, len(p.Destinations))
	for i, d := range p.Destinations {
		err := d.Sender.CheckSend(ctx)
		unreachable[i] = errors.Is(err, transport.ErrUnreachable)
		if err != nil && !unreachable[i] {
			return nil, err
		}
	}
	for in := range p.Recording {
		if err := in.Check(ctx); err != nil {
			return nil, err
		}
	}
	for h, workload := range p.Handlers {
		if err := h.Start(ctx, *workload); err != nil {
			return nil, err
		}
	}
	return unreachable, nil
}

// Close ends the handlers' processes.
func (p *Plan) Close() {
	for h := range p.Handlers {
		h.Close()
	}
}
