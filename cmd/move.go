package cmd

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"msgctl/internal/failed"
)

type moveOptions struct {
	changeOptions
	to string
}

func newMoveCommand(app *app) *cobra.Command {
	var opts moveOptions
	cmd := &cobra.Command{
		Use:   "move transport [id...] --to transport",
		Short: "Move pending messages to another transport",
		Long: `Move pending messages out of a doctrine:// transport, as to change their priority.
They keep their message id, their retries and what is left of their delay. Those that a worker holds stay.`,
		Example: `  msgctl move low 42 43 --to high
  msgctl move high --class-filter 'App\Message\Reindex' --to low --force`,
		RunE: func(cmd *cobra.Command, args []string) error { return runMove(cmd.Context(), app, opts, args) },
	}
	opts.addPendingFlags(cmd.Flags())
	opts.addOwnFlags(cmd.Flags())
	cmd.Flags().StringVar(&opts.to, "to", "", "the `transport` that gets them")
	return cmd
}

func runMove(ctx context.Context, app *app, opts moveOptions, args []string) error {
	switch {
	case len(args) == 0 || opts.to == "":
		return errors.New("a source and a target are needed: write it as in msgctl move low --all --to high")
	case len(args) == 1 && !opts.all && !opts.filter.Narrows():
		return errors.New("nothing is selected: pass ids, --class-filter, --where or --all")
	}
	if err := opts.load(app, toWrite, args[1:], nil); err != nil {
		return err
	}
	from, err := app.config.Transport(args[0])
	if from == nil && app.config.WaitingQueue(args[0]) == nil {
		from, err = app.storedQueue(ctx, args[0])
	}
	if err != nil {
		return err
	}
	to, err := app.config.Transport(opts.to)
	if err == nil {
		err = failed.CheckMove(app.config, from, to)
	}
	if err != nil {
		return err
	}
	cursor, err := opts.begin(ctx, app, from, fmt.Sprintf("Move to %q", to.Name))
	if err != nil {
		return err
	}
	defer noteUnattended(ctx, app)
	report := opts.newReport(app)
	return opts.finish(ctx, app, cursor, report, "moved", failed.Move(ctx, cursor, to, opts.dryRun, report))
}
