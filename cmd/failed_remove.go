package cmd

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"msgctl/internal/failed"
)

type failedRemoveOptions struct {
	changeOptions
	showMessages bool
}

func newFailedRemoveCommand(app *app) *cobra.Command {
	var opts failedRemoveOptions
	cmd := &cobra.Command{
		Use:     "failed:remove [id...]",
		Short:   "Delete failed messages for good",
		Example: "  msgctl failed:remove 42 43\n  msgctl failed:remove --failed-before '-30 days' --force",
		RunE: func(cmd *cobra.Command, ids []string) error {
			return runFailedRemove(cmd.Context(), app, opts, ids)
		},
	}
	opts.addFlags(cmd.Flags())
	cmd.Flags().BoolVar(&opts.showMessages, "show-messages", false, "show each message in full")
	return cmd
}

func runFailedRemove(ctx context.Context, app *app, opts failedRemoveOptions, ids []string) error {
	if len(ids) == 0 && !opts.all && !opts.filter.Narrows() {
		return errors.New("nothing is selected: pass ids, a filter or --all")
	}
	t, err := opts.resolve(app, toWrite, ids, nil)
	if err != nil {
		return err
	}
	cursor, err := opts.begin(ctx, app, t, "Delete for good")
	if err != nil {
		return err
	}
	report := opts.newReport(app)
	if report.Done == nil {
		report.Done = func(e *failed.Entry) {
			if opts.showMessages || len(ids) == 1 {
				_ = showEntry(app, e)
			}
			if len(ids) > 0 && !opts.dryRun {
				_ = app.printf("Message with id %s removed.\n", e.ID)
			}
		}
	}
	return opts.finish(app, cursor, report, "removed", failed.Remove(ctx, cursor, opts.dryRun, report))
}
