package cmd

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"msgctl/internal/config"
)

// chooseTransports returns the transports that msgctl consumes itself, in order of
// priority, and the transports that it leaves to Symfony's worker.
func chooseTransports(app *app, opts consumeOptions, names []string) (own, symfonys []*config.Transport, err error) {
	cfg := app.config
	chosen, err := namedOrAll(cfg, opts, names)
	if err != nil {
		return nil, nil, err
	}
	for _, t := range chosen {
		switch {
		case opts.all && t.IsSchedule() && (cfg.Console == nil || cfg.HasOtherHandler(t)):
			app.log.Warn("leaving out a schedule, which takes the bridge and no other handler", "transport", t.Name)
		case !cfg.LeftToSymfony(t):
			own = append(own, t)
		case opts.UntilEmpty && !cfg.HasOtherHandler(t):
			app.log.Warn("--until-empty leaves out a transport that only Symfony's worker can run", "transport", t.Name)
		default:
			if err := cfg.CheckLeftToSymfony(t); err != nil {
				return nil, nil, err
			}
			symfonys = append(symfonys, t)
		}
	}
	if left := slices.DeleteFunc(cfg.Names(), func(name string) bool { return !cfg.TakesFailures(name) }); opts.all && len(left) > 0 {
		app.log.Info("--all leaves out the failure transports, whose messages run only on request", "transports", strings.Join(left, " "))
	}
	bridged := func(t *config.Transport) bool { return t.InApp && t.RelayTo == "" && !cfg.HasOtherHandler(t) }
	if opts.all && cfg.AskErr != nil && slices.ContainsFunc(chosen, bridged) {
		return nil, nil, fmt.Errorf("--all could miss a schedule, since %w", cfg.AskErr)
	}
	return own, symfonys, nil
}

func namedOrAll(cfg *config.Config, opts consumeOptions, names []string) ([]*config.Transport, error) {
	all := slices.DeleteFunc(slices.Clone(cfg.Transports), func(t *config.Transport) bool {
		return t.InProcess() && (!opts.all || !t.IsSchedule())
	})
	switch {
	case opts.all && len(names) > 0:
		return nil, errors.New("--all and transport names exclude each other: pass one")
	case !opts.all && len(opts.exclude) > 0:
		return nil, errors.New("--exclude-receivers works only with --all: add it")
	case len(names) > 0:
		return cfg.SelectToConsume(names)
	case len(all) == 0:
		return nil, errors.New("no transports are configured: name the queues, most urgent first, as in msgctl consume high low")
	case !opts.all && len(all) > 1:
		return nil, fmt.Errorf("name the transports to consume, most urgent first, or pass --all: there are %s", strings.Join(cfg.Names(), ", "))
	}
	for _, name := range opts.exclude {
		if t, err := cfg.Transport(name); t == nil {
			return nil, err
		}
	}
	all = slices.DeleteFunc(all, func(t *config.Transport) bool { return cfg.TakesFailures(t.Name) })
	if len(all) == 0 {
		return nil, errors.New("there are only failure transports, whose messages run only on request: name one")
	}
	all = slices.DeleteFunc(all, func(t *config.Transport) bool { return slices.Contains(opts.exclude, t.Name) })
	if len(all) == 0 {
		return nil, errors.New("--exclude-receivers leaves nothing to consume: exclude fewer")
	}
	slices.SortStableFunc(all, func(a, b *config.Transport) int { return cmp.Compare(b.Priority, a.Priority) })
	return all, nil
}
