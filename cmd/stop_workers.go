package cmd

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"msgctl/internal/config"
	"msgctl/internal/fleet"
)

// hearingTime is several heartbeats, with each of which a worker may hear of a stop.
const hearingTime = 5 * time.Second

func newStopWorkersCommand(app *app) *cobra.Command {
	var wait time.Duration
	cmd := &cobra.Command{
		Use:   "stop-workers [transport...]",
		Short: "Ask the running msgctl workers to stop",
		Long: `Ask the msgctl workers on every host, or those of some transports, to stop as on SIGTERM.
It returns once they take no further message. Workers that start later are not affected.
Symfony's workers need php bin/console messenger:stop-workers, unless msgctl has started them.`,
		Example: "  msgctl stop-workers\n  msgctl stop-workers --wait=2m",
		RunE: func(cmd *cobra.Command, names []string) error {
			return runStopWorkers(cmd.Context(), app, wait, names)
		},
	}
	cmd.Flags().VarPF((*secondsValue)(&wait),
		"wait", "", "return when they have ended, or exit 2 after this long; 0 waits for ever").NoOptDefVal = "0"
	return cmd
}

func runStopWorkers(ctx context.Context, app *app, wait time.Duration, names []string) error {
	f, err := app.fleet(toSteer, names)
	if err != nil {
		return err
	}
	asked, err := f.Stop(ctx)
	if err == nil || len(asked) > 0 {
		app.donef("Asked %s to stop.", counted(len(asked), "worker"))
	}
	if err != nil || len(asked) == 0 {
		return err
	}
	wasAsked := func(w fleet.Worker) bool { return slices.Contains(asked, w.Process()) }
	if !app.flags.Changed("wait") {
		err = awaitWorkers(ctx, f, hearingTime, func(w fleet.Worker) bool { return wasAsked(w) && !w.IsSymfony() && !w.Status.Stopping })
		if err != nil {
			app.warn("a worker has not answered, and will stop once it does: " + err.Error())
		}
		return nil
	}
	err = awaitWorkers(ctx, f, wait, wasAsked)
	if err == nil {
		app.donef("They have ended.")
	}
	return err
}

// awaitWorkers names the workers that are still awaited after so long. With 0, it waits for ever.
func awaitWorkers(ctx context.Context, f *fleet.Fleet, wait time.Duration, isAwaited func(fleet.Worker) bool) error {
	limited, cancel := context.WithTimeout(ctx, cmp.Or(wait, config.MaxDelay))
	defer cancel()
	left, err := f.Wait(limited, isAwaited)
	err = cmp.Or(ctx.Err(), err)
	if err != nil || len(left) == 0 {
		return err
	}
	var causes errorList
	for _, w := range left {
		causes = append(causes, fmt.Sprintf("the worker of %s, process %d on %s, is still running after %v",
			strings.Join(w.Transports, " "), w.PID, w.Host, wait))
	}
	return problem{causes}
}
