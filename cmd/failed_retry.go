package cmd

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"msgctl/internal/config"
	"msgctl/internal/consume"
	"msgctl/internal/failed"
)

type failedRetryOptions struct {
	changeOptions
	to                 string
	spread             time.Duration
	handle, redispatch bool
	set                fieldsValue
	worker             consume.Options
}

func newFailedRetryCommand(app *app) *cobra.Command {
	var opts failedRetryOptions
	cmd := &cobra.Command{
		Use:   "failed:retry [id...]",
		Short: "Put failed messages back in their queues",
		Long: `Put failed messages back where they failed, with fresh retries, for the workers to take.
With --handle, run them here instead, once each. One that fails again stays listed, and the exit status is 2.`,
		Example: `  msgctl failed:retry 42 43
  msgctl failed:retry --error-filter timeout --spread 30m
  msgctl failed:retry --where orderId=4711 --set email=ada@example.com
  msgctl failed:retry --all --handle --exec ./handle.sh --force`,
		RunE: func(cmd *cobra.Command, ids []string) error {
			return runFailedRetry(cmd.Context(), app, opts, ids)
		},
	}
	flags := cmd.Flags()
	opts.addFlags(flags)
	flags.StringVar(&opts.to, "to", "", "put them in this `transport` instead")
	flags.Var(&opts.set, "set", "change this field of each payload first; it can be repeated")
	flags.BoolVar(&opts.handle, "handle", false, "run their handlers here")
	addHandlerFlags(flags, &opts.worker)
	flags.Var((*secondsValue)(&opts.spread), "spread", "have them come due evenly over so long, so that they do not bury new work")
	flags.BoolVar(&opts.redispatch, "redispatch", false, "as in Symfony 8.2; msgctl does so by default")
	return cmd
}

func runFailedRetry(ctx context.Context, app *app, opts failedRetryOptions, ids []string) error {
	handler, err := handlerFromFlags(app)
	switch {
	case err != nil:
		return err
	case opts.handle && opts.redispatch:
		return errors.New("--handle and --redispatch exclude each other: pass one")
	case opts.handle && (opts.to != "" || opts.spread > 0):
		return errors.New("--handle excludes --to and --spread: pass one or the other")
	case opts.handle && len(opts.set) > 0:
		return errors.New("--handle excludes --set: leave it out, and a worker takes the mended message")
	case len(opts.set) > 0 && len(ids) == 0 && !opts.all && !opts.filter.Narrows():
		return errors.New("--set would change every failed message: pass ids, a filter or --all")
	case opts.spread > config.MaxDelay:
		return errors.New("--spread is past the limit of 100 years: shorten it")
	case !opts.handle && handler != nil && app.flags.Changed(handler.Kind):
		return errors.New("a handler runs only with --handle: add it, or leave --" + handler.Kind + " out")
	case app.noInteraction && len(ids) == 0 && !opts.all && !opts.filter.Narrows():
		return errors.New("nothing is selected: pass ids, a filter or --all")
	}
	need := toWrite
	if opts.handle {
		need = toRunHandlers
	}
	t, err := opts.resolve(app, need, ids, handler)
	if err != nil {
		return err
	}
	if opts.handle {
		return handleFailed(ctx, app, opts, t)
	}
	retry := failed.RetryOptions{DryRun: opts.dryRun, Spread: opts.spread, Fields: opts.set}
	if opts.to != "" {
		retry.To, err = app.config.Transport(opts.to)
		if err != nil {
			return err
		}
	}
	if err := checkFieldChanges(app, t, opts.set); err != nil {
		return err
	}
	cursor, err := opts.begin(ctx, app, t, "Requeue")
	if err != nil {
		return err
	}
	defer noteUnattended(ctx, app)
	report := opts.newReport(app)
	return opts.finish(ctx, app, cursor, report, "requeued", failed.Retry(ctx, cursor, retry, report))
}

// handleFailed runs the same worker as consume does, but gives it only the selected messages.
func handleFailed(ctx context.Context, app *app, opts failedRetryOptions, t *config.Transport) error {
	report := opts.newReport(app)
	feed := failed.NewFeed(report)
	opts.worker.Once, opts.worker.UntilEmpty, opts.worker.FetchSize = true, true, failed.MaxFeed
	opts.worker.Settled = feed.Settled
	opts.worker.Handlers.Bridge.Once = true
	worker, err := newWorker(app, []consume.Input{{Transport: t, Receiver: feed}}, &opts.worker)
	if err != nil {
		return err
	}
	defer worker.Close()
	cursor, err := opts.begin(ctx, app, t, "Handle")
	if err != nil {
		return err
	}
	cursor.Progress = nil // handlers write to the terminal too
	feed.Start(cursor)
	if opts.dryRun {
		return opts.finish(ctx, app, cursor, report, "handled", feed.Rehearse(ctx))
	}
	app.bufferLog(app.signals.deadline(opts.worker.StopTimeout))
	if err := worker.Check(ctx); err != nil {
		return err
	}
	_, err = worker.Run(ctx)
	worker.Close()
	app.flushLog()
	return opts.finish(ctx, app, cursor, report, "handled", cmp.Or(err, ctx.Err()))
}
