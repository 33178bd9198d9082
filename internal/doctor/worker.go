package doctor

import (
	"context"
	"errors"
	"log/slog"

	"msgctl/internal/config"
	"msgctl/internal/consume/plan"
	"msgctl/internal/handler"
	"msgctl/internal/handler/kinds"
	"msgctl/internal/transport"
)

const refusedRemedy = "Mend that. Until then, msgctl consume does not start."

// planWorker asks what consume would say to the settings of a transport. A handler may come with a flag, so none is required.
func (e *exam) planWorker(t *config.Transport) error {
	options := kinds.Options{Options: handler.Options{Slots: 1, Log: slog.New(slog.DiscardHandler)}}
	p, err := plan.New(e.config, e.set, []plan.Input{{Transport: t}}, options)
	if err == nil {
		e.plans = append(e.plans, p)
	}
	return err
}

// checkWorkers runs the checks with which consume starts. A role that can write nowhere is a monitor's, and no worker has it.
func (e *exam) checkWorkers(ctx context.Context) {
	for _, p := range e.plans {
		if db, err := e.set.Home(p.Sources[0].Transport); err == nil && db.OnlyReads(ctx) {
			continue
		}
		if _, err := p.Check(ctx); errors.Is(err, transport.ErrUnreachable) {
			e.ok(err)
		} else if err != nil {
			e.find(refusedRemedy, "%v", err)
		}
	}
}
