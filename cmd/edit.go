package cmd

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"msgctl/internal/config"
	"msgctl/internal/failed"
)

type editOptions struct {
	changeOptions
	due string
	set fieldsValue
}

func newEditCommand(app *app) *cobra.Command {
	var opts editOptions
	cmd := &cobra.Command{
		Use:   "edit transport [id...]",
		Short: "Change when messages run, or a field of theirs",
		Long:  "Change waiting or failed messages where they are. They keep their message id and their retries. Those that a worker holds stay.",
		Example: `  msgctl edit low 42 --due now
  msgctl edit low --class-filter 'App\Message\Reindex' --due 2h --force
  msgctl edit failed --where orderId=4711 --set email=ada@example.com`,
		RunE: func(cmd *cobra.Command, args []string) error { return runEdit(cmd.Context(), app, opts, args) },
	}
	flags := cmd.Flags()
	opts.addPendingFlags(flags)
	opts.addFailureFlags(flags)
	opts.addOwnFlags(flags)
	flags.StringVar(&opts.due, "due", "", "have them run `when`: now, or after a time such as 2h")
	flags.Var(&opts.set, "set", "change this field of each payload; it can be repeated")
	return cmd
}

func (o editOptions) changes(app *app) (changes failed.Changes, err error) {
	changes.Fields = o.set
	switch {
	case !app.flags.Changed("due") && len(o.set) == 0:
		return changes, errors.New("there is nothing to change: pass --due or --set")
	case !app.flags.Changed("due"):
		return changes, nil
	case o.due == "now":
		o.due = "0"
	}
	delay, err := config.ParseDuration(o.due)
	if err != nil || delay > config.MaxDelay {
		return changes, fmt.Errorf("--due cannot be %q: give now, or a time under 100 years such as 90s or 2h", o.due)
	}
	changes.Due = &delay
	return changes, nil
}

func runEdit(ctx context.Context, app *app, opts editOptions, args []string) error {
	changes, err := opts.changes(app)
	switch {
	case len(args) == 0:
		return errNoTransport
	case err != nil:
		return err
	case len(args) == 1 && !opts.all && !opts.filter.Narrows():
		return errors.New("nothing is selected: after the transport, pass ids, a filter or --all")
	}
	if err := opts.load(app, toWrite, args[1:], nil); err != nil {
		return err
	}
	t, err := app.storedQueue(ctx, args[0])
	if err == nil {
		err = checkFieldChanges(app, t, opts.set)
	}
	if err != nil {
		return err
	}
	if changes.Due != nil && app.config.TakesFailures(t.Name) {
		app.notef("A failed message runs only on request. To run it, use msgctl failed:retry.")
	}
	cursor, err := opts.begin(ctx, app, t, "Change")
	if err != nil {
		return err
	}
	report := opts.newReport(app)
	return opts.finish(ctx, app, cursor, report, "changed", failed.Edit(ctx, cursor, changes, opts.dryRun, report))
}

// checkFieldChanges refuses --set if the application should have checked its results and cannot.
func checkFieldChanges(app *app, t *config.Transport, fields fieldsValue) error {
	if len(fields) > 0 && app.config.AskErr != nil {
		return fmt.Errorf("--set needs the application to decode each changed message, and %w", app.config.AskErr)
	}
	if len(fields) > 0 && t.Serializer == "json" && app.config.App == nil {
		app.notef("JSON does not tell an enum from text. If you set an enum, give one of its values exactly: " +
			"Symfony's own worker deletes a message with any other.")
	}
	return nil
}
