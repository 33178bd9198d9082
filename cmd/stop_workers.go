package cmd

import (
	"context"

	"github.com/spf13/cobra"
)

func newStopWorkersCommand(app *app) *cobra.Command {
	return &cobra.Command{
		Use:   "stop-workers [transport...]",
		Short: "Ask the running msgctl workers to stop",
		Long: `Ask the msgctl workers on every host, or those of some transports, to stop as on SIGTERM.
Workers that start later are not affected. Symfony's workers need messenger:stop-workers.`,
		Example: "  msgctl stop-workers",
		RunE: func(cmd *cobra.Command, names []string) error {
			return runStopWorkers(cmd.Context(), app, names)
		},
	}
}

func runStopWorkers(ctx context.Context, app *app, names []string) error {
	f, err := app.fleet(names)
	if err != nil {
		return err
	}
	n, err := f.Stop(ctx)
	if err != nil {
		return err
	}
	return app.printf("Asked %s to stop.\n", counted(n, "worker"))
}
