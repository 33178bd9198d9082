package cmd

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"github.com/spf13/cobra"

	"msgctl/internal/fleet"
	"msgctl/internal/metrics"
	"msgctl/internal/supervise"
	"msgctl/internal/transport"
)

func newRunCommand(app *app) *cobra.Command {
	var listen string
	var stopTimeout time.Duration
	cmd := &cobra.Command{
		Use:   "run [pool...]",
		Short: "Keep a worker running for each pool",
		Long: `Keep a worker running for each of the pools in msgctl.yaml, or one for all transports if there are none.
When a worker begins to stop, the next one starts at once, on the release that --project-dir then leads to.
SIGTERM or Ctrl-C lets running handlers finish. A second signal interrupts them.`,
		Example: "  msgctl run --project-dir /srv/app/current\n  msgctl run main reports --listen 127.0.0.1:9464",
		RunE: func(cmd *cobra.Command, names []string) error {
			return runPools(cmd.Context(), app, names, listen, stopTimeout)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&listen, "listen", "", "serve /metrics, /healthz and /readyz of all pools at this `address`")
	flags.Var((*secondsValue)(&stopTimeout), "stop-timeout", "after SIGTERM, wait only this long for handlers")
	fromEnvironment(flags, "listen", "stop-timeout")
	return cmd
}

func runPools(ctx context.Context, app *app, names []string, listen string, stopTimeout time.Duration) error {
	if os.Getpid() == 1 {
		return runAsInit()
	}
	abort := app.signals.deadline(stopTimeout)
	app.bufferLog(abort)
	planner, err := newPoolPlanner(app, names)
	if err != nil {
		return err
	}
	pools := &supervise.Pools{Read: planner.read, WantsMetrics: listen != "", Log: app.log}
	if listen != "" {
		stop, err := metrics.Serve(listen, metrics.Routes(figuresOf(pools), func() error { return readinessOf(pools) }))
		if err != nil {
			return err
		}
		defer stop()
	}
	plans, err := planner.read()
	if err == nil {
		err = app.load(toRunHandlers, nil)
	}
	if err == nil {
		err = checkPools(app, plans)
	}
	if ctx.Err() != nil {
		return nil // stopped before it began
	} else if err != nil {
		return err
	}
	app.signals.add(app.config.StopSignals)
	listed := make(chan struct{})
	go func() {
		listFailures(ctx, app, pools)
		close(listed)
	}()
	pools.Run(ctx, abort, plans)
	<-listed
	return nil
}

func readinessOf(pools *supervise.Pools) error {
	states := pools.States()
	if len(states) == 0 {
		return errors.New("starting")
	}
	var all []error
	for _, state := range states {
		if state.Unready != "" {
			all = append(all, fmt.Errorf("pool %q: %s", state.Name, state.Unready))
		}
	}
	return errors.Join(all...)
}

func figuresOf(pools *supervise.Pools) prometheus.Gatherer {
	return prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		var all prometheus.Gatherers
		for _, state := range pools.States() {
			text := state.Metrics
			if text == "" || state.Failure != "" {
				text, _ = metrics.Text(metrics.NewWorker()) // of a worker that is not ready
			}
			all = append(all, metrics.OfPool(state.Name, text))
		}
		return all.Gather()
	})
}

// listFailures keeps each pool whose worker fails in the list of workers, until ctx ends.
func listFailures(ctx context.Context, app *app, pools *supervise.Pools) {
	const interval, timeout = time.Second, 15 * time.Second
	db, err := app.set.DB(app.config.DefaultConnection)
	if home := app.config.FleetHome(); home != nil {
		db, err = app.set.Home(home)
	}
	if err != nil { // there is no list
		return
	}
	host, _ := os.Hostname() // it is only shown
	prefix, listed := rand.Text(), map[string]bool{}
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-time.After(interval):
		}
		for _, state := range pools.States() {
			if ctx.Err() != nil {
				state.Failure = ""
			}
			if state.Failure == "" && !listed[state.Name] {
				continue
			}
			member := transport.Member{
				ID: fmt.Sprintf("%s-%x", prefix, state.Name), Host: host, PID: os.Getpid(), Transports: append([]string{}, state.Transports...),
				Directory: releaseDir(app.projectDir), Version: version(), Timeout: timeout,
			}
			writing, cancel := context.WithTimeout(context.WithoutCancel(ctx), interval)
			_ = fleet.NoteFailure(writing, db, member, state.Failure) // the log and /readyz have it too
			cancel()
			listed[state.Name] = state.Failure != ""
		}
	}
}
