package cmd

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"msgctl/internal/fleet"
)

func newPauseCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "pause transport...",
		Short: "Keep msgctl workers from taking a transport's messages",
		Long: `Keep msgctl workers, also those that start later, from taking the messages of some transports.
Running handlers finish, and producers go on. Symfony's workers are not paused.`,
		Example: "  msgctl pause low",
		RunE: func(cmd *cobra.Command, names []string) error {
			return runPause(cmd.Context(), app, names, true)
		},
	}
}

func newResumeCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:     "resume transport...",
		Short:   "End a pause",
		Example: "  msgctl resume low",
		RunE: func(cmd *cobra.Command, names []string) error {
			return runPause(cmd.Context(), app, names, false)
		},
	}
}

func runPause(ctx context.Context, app *app, names []string, paused bool) error {
	if len(names) == 0 {
		return errors.New("no transport is named: give one or more")
	}
	if err := app.load(toSteer, nil); err != nil {
		return err
	}
	transports, err := app.config.Select(names)
	if err != nil {
		return err
	}
	for _, t := range transports {
		if app.config.LeftToSymfony(t) {
			return fmt.Errorf("transport %q is run by Symfony's worker, which knows no pause: stop its msgctl worker instead", t.Name)
		}
		changed, err := fleet.SetPaused(ctx, app.set, t, paused)
		if err != nil {
			return err
		}
		state := map[[2]bool]string{
			{true, true}: "is paused", {true, false}: "was paused already", {false, true}: "is resumed", {false, false}: "was not paused",
		}[[2]bool{paused, changed}]
		app.donef("The %q transport %s.", t.Name, state)
	}
	return nil
}
