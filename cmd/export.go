package cmd

import (
	"context"

	"github.com/spf13/cobra"

	"msgctl/internal/browse"
	"msgctl/internal/failed"
)

func newExportCommand(app *app) *cobra.Command {
	var opts selectOptions
	cmd := &cobra.Command{
		Use:     "export transport [id...]",
		Short:   "Print messages in a form that import takes back",
		Long:    "Print the messages of a doctrine:// or failure transport as JSON lines that lose nothing. It changes nothing.",
		Example: "  msgctl export low > low.jsonl\n  msgctl export failed --error-filter timeout > timeouts.jsonl",
		RunE:    func(cmd *cobra.Command, args []string) error { return runExport(cmd.Context(), app, opts, args) },
	}
	opts.addPendingFlags(cmd.Flags())
	opts.addFailureFlags(cmd.Flags())
	cmd.Flags().Lookup("format").Hidden = true // it is always JSON
	return cmd
}

func runExport(ctx context.Context, app *app, opts selectOptions, args []string) error {
	if len(args) == 0 {
		return errNoTransport
	} else if err := opts.load(app, toRead, args[1:], nil); err != nil {
		return err
	}
	t, err := app.storedQueue(ctx, args[0])
	if err != nil {
		return err
	}
	selection, err := browse.Select(ctx, app.config, app.set, t, opts.filter)
	if err != nil {
		return err
	}
	cursor, report := selection.Cursor(), &failed.Report{}
	report.DoneCount, err = browse.Export(ctx, cursor, jsonWriter{app.stdout}, report.Stay)
	if err != nil {
		return err
	} else if cursor.Count() == 0 && len(cursor.Similar) > 0 && cursor.Gaps.Unjudged == 0 {
		return noMatch(cursor, opts.filter)
	}
	noteAbsent(app, cursor)
	app.notef("Exported %s.", messages(report.DoneCount))
	return leftOver(cursor, report)
}
