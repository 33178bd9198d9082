package cmd

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"msgctl/internal/config"
	"msgctl/internal/consume"
	"msgctl/internal/consume/outcome"
	"msgctl/internal/metrics"
)

// minSleep keeps --sleep 0 from spinning. LISTEN makes a shorter poll needless.
const minSleep = 10 * time.Millisecond

type consumeOptions struct {
	consume.Options
	all             bool
	exclude, queues []string
	listen          string
	noReset         anyValue
}

func newConsumeCommand(app *app) *cobra.Command {
	var opts consumeOptions
	cmd := &cobra.Command{
		Use:   "consume [transport...]",
		Short: "Handle or relay messages, in order of priority",
		Long: `Handle the messages of the named transports, or relay those of an outbox. An earlier transport is always served first.
SIGTERM or Ctrl-C lets running handlers finish. A second signal interrupts them, and their messages keep their retries.`,
		Example: `  msgctl consume high medium low    # the application's own handlers, after setup-bridge
  msgctl consume high medium low --exec ./handle.sh
  msgctl consume async --worker 'php worker.php' --concurrency 8
  msgctl consume outbox`,
		RunE: func(cmd *cobra.Command, names []string) error {
			return runConsume(cmd.Context(), app, opts, names)
		},
	}
	flags := cmd.Flags()
	addHandlerFlags(flags, &opts.Options)
	flags.BoolVar(&opts.all, "all", false, "consume every transport and schedule, apart from failure transports")
	flags.StringArrayVar(&opts.exclude, "exclude-receivers", nil, "with --all, leave out this `transport`")
	flags.BoolVar(&opts.UntilEmpty, "until-empty", false, "stop when no message is ready; delayed ones are not waited for")
	flags.VarP(count(&opts.Limit), "limit", "l", "stop after so many messages")
	flags.VarP(count(&opts.FailureLimit), "failure-limit", "f", "stop after so many failed attempts")
	flags.VarP((*bytesValue)(&opts.MemoryLimit),
		"memory-limit", "m", "restart a worker or bridge process that grows past this; with neither, stop")
	flags.VarP((*secondsValue)(&opts.TimeLimit), "time-limit", "t", "stop after this long")
	flags.Var((*secondsValue)(&opts.Sleep), "sleep", "poll this often when idle")
	flags.Var(countValue{&opts.FetchSize, consume.MaxBatch}, "fetch-size", "claim so many messages at a time, in place of self-sized batches")
	flags.VarPF(&opts.noReset, "no-reset", "", "have the bridge not reset the application's services after each message").NoOptDefVal = "true"
	flags.StringVarP(&opts.Handlers.Bridge.Bus, "bus", "b", "", "have the bridge dispatch to this bus, in place of each message's own")
	flags.StringArrayVar(&opts.queues, "queues", nil, "of AMQP transports, read only this `queue`")
	flags.StringVar(&opts.listen, "listen", "", "serve /metrics, /healthz and /readyz at this `address`, such as 127.0.0.1:9464")
	fromEnvironment(flags, "until-empty", "limit", "failure-limit", "memory-limit", "time-limit", "sleep", "fetch-size", "listen")
	return cmd
}

func runConsume(ctx context.Context, app *app, opts consumeOptions, names []string) (err error) {
	if os.Getpid() == 1 {
		return runAsInit()
	}
	app.bufferLog(app.signals.deadline(opts.StopTimeout))
	meter := metrics.NewWorker()
	member := joinPool(app, meter)
	if member != nil {
		opts.Others = member.Others
	}
	if opts.listen != "" || member != nil && member.WantsMetrics() {
		opts.Observe, opts.Handlers.Restarted = meter.Observe, meter.Restarted
	}
	if opts.listen != "" {
		stop, err := metrics.Serve(opts.listen, metrics.Routes(meter, meter.Ready))
		if err != nil {
			return err
		}
		defer stop()
	}
	err = runWorker(ctx, app, opts, names, meter, member)
	member.leave(err)
	return err
}

func runWorker(ctx context.Context, app *app, opts consumeOptions, names []string, meter *metrics.Worker, member *poolMember) error {
	if app.flags.Changed("time-limit") && opts.TimeLimit == 0 {
		return errors.New("--time-limit must be above 0: leave it out to run without a limit")
	}
	opts.Sleep = max(opts.Sleep, minSleep)
	handler, err := handlerFromFlags(app)
	if err != nil {
		return err
	}
	startedAt, release := time.Now(), releaseDir(app.projectDir)
	opts.IsOutdated = func() bool { return releaseDir(app.projectDir) != release }
	if err := app.load(toRunHandlers, handler); ctx.Err() != nil {
		return nil // stopped before it began
	} else if err != nil {
		return err
	}
	app.signals.add(app.config.StopSignals)
	transports, symfonys, err := chooseTransports(app, opts, names)
	if err != nil {
		return cmp.Or(app.refuseStrays(ctx, names), err)
	}
	if err := checkReach(app, transports, symfonys); err != nil {
		return err
	}
	if err := config.LimitQueues(transports, opts.queues); err != nil {
		return err
	}
	ctx, requestStop := context.WithCancel(ctx)
	defer requestStop()
	opts.HasLogin = func(ctx context.Context, login string) bool {
		fresh, err := app.readSettings(ctx, toRunHandlers, handler)
		return err != nil || fresh.AskErr != nil && app.config.Answered() || fresh.HasLogin(login) // a doubt is no reason to stop
	}
	opts.Handlers.Bridge.Stop = newStop(ctx, app, startedAt, requestStop)
	inputs, names := make([]consume.Input, len(transports)), namesOf(transports)
	for i, t := range transports {
		inputs[i] = consume.Input{Transport: t}
	}
	worker, err := newWorker(app, inputs, &opts.Options)
	if err != nil {
		return err
	}
	defer worker.Close()
	if err := app.config.CheckListen(); err != nil {
		return err
	}
	if err := worker.Check(ctx); ctx.Err() != nil {
		return nil // stopped before it began
	} else if err != nil {
		return err
	}

	app.announce()
	app.log.Info("consuming", "transports", strings.Join(names, ","), "concurrency", (*rangeValue)(&opts.Concurrency).String())
	opts.Handlers.Lifetime = worker.Lifetime()
	supervised, waitForSymfony, err := superviseSymfony(ctx, app, opts.Options, symfonys, requestStop)
	if ctx.Err() != nil && waitForSymfony == nil {
		return nil // stopped before it began
	} else if err != nil {
		return err
	}
	meter.Follow(names, worker, supervised.Failure)
	if member != nil {
		following, stopFollowing := context.WithCancel(context.Background())
		defer stopFollowing()
		go member.follow(following, worker)
	}
	sum, err := worker.Run(ctx)
	requestStop()
	waitForSymfony()
	worker.Close()
	if err == nil {
		app.log.Info("stopped", "handled", sum[outcome.Handled], "forwarded", sum[outcome.Forwarded], "retried", sum[outcome.Retried],
			"failed", sum[outcome.Failed], "set_aside", sum[outcome.SetAside],
			"postponed", sum[outcome.Postponed], "duplicates", sum[outcome.Duplicate])
	}
	return err
}
