package doctor

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"msgctl/internal/config"
	"msgctl/internal/consume/plan"
	"msgctl/internal/failed"
	"msgctl/internal/handler"
	"msgctl/internal/transport"
)

const refusedRemedy = "Mend that. Until then, msgctl consume does not start."

// planWorker asks what consume would say to the settings of a transport. A handler may come with a flag, so none is required.
func (e *exam) planWorker(t *config.Transport) error {
	options := handler.Options{Slots: 1, Log: slog.New(slog.NewTextHandler(io.Discard, nil))}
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

// keys finds the waiting messages that lack the field of their transport's key, before a worker meets them.
func (e *exam) keys(ctx context.Context) {
	for _, table := range e.tables {
		for _, t := range table.transports {
			if t.Key == nil || e.config.CheckKeys(t) != nil {
				continue
			}
			lacking, err := e.lackingKeys(ctx, t)
			e.ok(err)
			fate := "have no turn of their own and no limit per key"
			if t.Ordered {
				fate = "will fail"
			}
			for _, l := range slices.SortedFunc(maps.Keys(lacking), lack.compare) {
				e.find("Correct the transport's key, or exempt that type there with ~.",
					"%d of the messages of %q are a %.200s without the field %q of their key, so they %s", lacking[l], t.Name, l.messageType, l.field, fate)
			}
		}
	}
}

// lack is a type of message that lacks a field.
type lack struct{ messageType, field string }

func (l lack) compare(other lack) int { return strings.Compare(l.messageType, other.messageType) }

func (e *exam) lackingKeys(ctx context.Context, t *config.Transport) (map[lack]int, error) {
	const maxTypes = 20
	selection, err := failed.Select(ctx, e.config, e.set, t, failed.Filter{})
	if err != nil {
		return nil, err
	}
	lacking := map[lack]int{}
	return lacking, selection.Cursor().Each(ctx, func(entries []*failed.Entry) error {
		for _, entry := range entries {
			_, field := e.config.KeyOf(t, entry.Envelope)
			if l := (lack{entry.Type, field}); field != "" && (lacking[l] > 0 || len(lacking) < maxTypes) {
				lacking[l]++
			}
		}
		return nil
	})
}
