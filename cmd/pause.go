package cmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"msgctl/internal/config"
	"msgctl/internal/fleet"
)

// maxReason bounds what every stats has to print.
const maxReason = 500

type pauseOptions struct {
	all          bool
	length, wait time.Duration
	reason       string
}

func newPauseCommand(app *app) *cobra.Command {
	var opts pauseOptions
	cmd := &cobra.Command{
		Use:   "pause [transport...]",
		Short: "Keep msgctl workers from taking a transport's messages",
		Long: `Keep msgctl workers, also those that start later, from taking the messages of some transports.
Running handlers finish, and producers go on. Symfony's workers are not paused.
A pause replaces the one before it, but --all shortens none.`,
		Example: "  msgctl pause low\n  msgctl pause --all --for 30m --reason 'migrating orders' --wait",
		RunE: func(cmd *cobra.Command, names []string) error {
			return runPause(cmd.Context(), app, opts, names)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&opts.all, "all", false, "every transport")
	flags.Var((*secondsValue)(&opts.length), "for", "end the pause after this long")
	flags.StringVar(&opts.reason, "reason", "", "have stats show this `text`")
	flags.VarPF((*secondsValue)(&opts.wait),
		"wait", "", "return when the running handlers have ended, or exit 2 after this long; 0 waits for ever").NoOptDefVal = "0"
	return cmd
}

func newResumeCommand(app *app) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:     "resume [transport...]",
		Short:   "End a pause",
		Example: "  msgctl resume low\n  msgctl resume --all",
		RunE: func(cmd *cobra.Command, names []string) error {
			return runResume(cmd.Context(), app, all, names)
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "every transport")
	return cmd
}

// pausable returns the named transports, or all that know a pause, and the names of the others.
func pausable(ctx context.Context, app *app, all bool, names []string) (transports []*config.Transport, others []string, err error) {
	switch {
	case all && len(names) > 0:
		return nil, nil, errors.New("--all and transport names exclude each other: pass one")
	case !all && len(names) == 0:
		return nil, nil, errors.New("no transport is named: give one or more, or pass --all")
	}
	if err := app.load(toSteer, nil); err != nil {
		return nil, nil, err
	}
	cfg := app.config
	if all && len(cfg.Transports) == 0 {
		names, err = app.set.QueueNames(ctx)
	}
	for _, t := range cfg.Transports {
		switch {
		case !all:
		case cfg.LeftToSymfony(t) || cfg.LacksDriver(t):
			others = append(others, t.Name)
		case !t.InProcess():
			names = append(names, t.Name)
		}
	}
	if err == nil {
		transports, err = cfg.Select(names)
	}
	if i := slices.IndexFunc(transports, cfg.LeftToSymfony); i >= 0 {
		err = fmt.Errorf("transport %q is run by Symfony's worker, which knows no pause: stop its msgctl worker instead", transports[i].Name)
	}
	return transports, others, err
}

func runPause(ctx context.Context, app *app, opts pauseOptions, names []string) error {
	switch {
	case app.flags.Changed("for") && (opts.length == 0 || opts.length > config.MaxDelay):
		return errors.New("--for must be above 0 and under 100 years: leave it out to pause until msgctl resume")
	case len(opts.reason) > maxReason:
		return fmt.Errorf("--reason is past the limit of %d bytes: shorten it", maxReason)
	}
	transports, others, err := pausable(ctx, app, opts.all, names)
	if err != nil {
		return err
	}
	for _, name := range others {
		app.warn(fmt.Sprintf("transport %q goes on, since Symfony's worker runs it and knows no pause", name))
	}
	for _, t := range transports {
		// A pause of everything, as for a migration, must not end one that somebody has set in an incident.
		isSet, err := fleet.Pause(ctx, app.set, t, opts.length, opts.reason, !opts.all)
		switch {
		case err != nil:
			return err
		case !isSet:
			app.donef("The %q transport was paused already.", t.Name)
		case opts.length > 0:
			app.donef("The %q transport is paused for %s.", t.Name, formatSpan(opts.length))
		default:
			app.donef("The %q transport is paused.", t.Name)
		}
	}
	if !app.flags.Changed("wait") || len(transports) == 0 {
		return nil
	}
	return awaitQuiet(ctx, app, transports, cmp.Or(opts.wait, opts.length))
}

func awaitQuiet(ctx context.Context, app *app, transports []*config.Transport, patience time.Duration) error {
	f, err := fleet.Of(app.config, app.set, transports)
	if err != nil {
		return err
	}
	paused := namesOf(transports)
	err = awaitWorkers(ctx, f, patience, func(w fleet.Worker) bool {
		isAtWork := func(name string) bool { return slices.Contains(paused, name) && !slices.Contains(w.Status.Quiet, name) }
		return slices.ContainsFunc(w.Transports, isAtWork)
	})
	if err == nil {
		app.donef("No handler is running.")
	}
	return err
}

func runResume(ctx context.Context, app *app, all bool, names []string) error {
	transports, _, err := pausable(ctx, app, all, names)
	if err != nil {
		return err
	}
	for _, t := range transports {
		wasPaused, err := fleet.Resume(ctx, app.set, t)
		switch {
		case err != nil:
			return err
		case wasPaused:
			app.donef("The %q transport is resumed.", t.Name)
		default:
			app.donef("The %q transport was not paused.", t.Name)
		}
	}
	return nil
}
