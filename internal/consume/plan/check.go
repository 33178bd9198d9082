package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"msgctl/internal/config"
	"msgctl/internal/handler"
	"msgctl/internal/transport"
)

// RequireHandlers refuses a transport with whose messages nothing can be done.
func (p *Plan) RequireHandlers() error {
	for _, s := range p.Sources {
		if !slices.ContainsFunc(s.routes(), (*Route).usable) {
			return fmt.Errorf("transport %q has no handler: pass --exec, --worker, --http or --sql, set handler in %s, "+
				"or run msgctl setup-bridge to use the application's own", s.Name, config.FileName)
		}
	}
	return nil
}

// Check connects, and reports what would stop a worker from doing its job. It writes nothing and starts no process, so doctor runs it too.
// A destination that is merely unreachable is no error, because it must not hold up the others. Its element of unreachable is then true.
func (p *Plan) Check(ctx context.Context) (unreachable []bool, err error) {
	for _, s := range p.Sources {
		if err := s.check(ctx); err != nil {
			return nil, err
		}
	}
	unreachable = make([]bool, len(p.Destinations))
	for i, d := range p.Destinations {
		err := d.Sender.CheckSend(ctx)
		unreachable[i] = errors.Is(err, transport.ErrUnreachable)
		if err != nil && !unreachable[i] {
			return nil, fmt.Errorf("cannot write to transport %q: %w", d.Name, err)
		}
	}
	for in := range p.Recording {
		if err := cmp.Or(in.Check(ctx), in.DB.CheckRoom(ctx, p.slots)); err != nil {
			return nil, err
		}
	}
	for h := range p.Handlers {
		if err := h.Check(ctx); err != nil {
			return nil, err
		}
	}
	return unreachable, nil
}

func (s *Source) check(ctx context.Context) error {
	checks := []func(context.Context) error{s.Receiver.CheckReceive, s.Home.CheckFleet}
	if s.Limiter != nil {
		checks = append(checks, s.Limiter.Check)
	}
	for _, origin := range s.Origins {
		if origin.Limiter != nil {
			checks = append(checks, origin.Limiter.Check)
		}
	}
	if s.Entries != nil {
		checks = append(checks, s.Entries.Check)
	}
	for _, check := range checks {
		if err := check(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Start starts the handlers, after Check.
func (p *Plan) Start(ctx context.Context) error {
	for h, workload := range p.Handlers {
		pool, keeps := h.(handler.Pooled)
		if !keeps {
			continue
		}
		if err := pool.Start(ctx, *workload); err != nil {
			return err
		}
	}
	return nil
}

// Close waits for the handlers' processes to end.
func (p *Plan) Close() {
	for h := range p.Handlers {
		h.Close()
	}
}
