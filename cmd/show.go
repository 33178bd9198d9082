package cmd

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"msgctl/internal/config"
)

func newShowCommand(app *app) *cobra.Command {
	var opts listOptions
	cmd := &cobra.Command{
		Use:     "show [transport] [id...]",
		Short:   "List pending messages, or show some in full",
		Long:    "List the messages of a doctrine:// transport, delayed and claimed ones included, or show some in full. It takes none of them.",
		Example: "  msgctl show low\n  msgctl show low --stats\n  msgctl show low 42",
		RunE:    func(cmd *cobra.Command, args []string) error { return runShow(cmd.Context(), app, opts, args) },
	}
	opts.addPendingFlags(cmd.Flags())
	opts.addListFlags(cmd.Flags(), "count the messages by class")
	return cmd
}

func runShow(ctx context.Context, app *app, opts listOptions, args []string) error {
	if err := opts.load(app, toRead, args[min(1, len(args)):], nil); err != nil {
		return err
	}
	if len(args) == 0 {
		queues := slices.DeleteFunc(slices.Clone(app.config.Transports), func(t *config.Transport) bool {
			return t.InProcess() || app.config.TakesFailures(t.Name)
		})
		if len(queues) != 1 {
			return errNoTransport
		}
		args = []string{queues[0].Name}
	}
	t, err := app.storedQueue(ctx, args[0])
	if err != nil {
		return err
	}
	return opts.list(ctx, app, t)
}
