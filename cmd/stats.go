package cmd

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"msgctl/internal/config"
	"msgctl/internal/metrics"
	"msgctl/internal/stats"
)

const prometheusFormat = "prometheus"

type statsOptions struct {
	format, by, listen     string
	since                  time.Duration
	timeout, watch, maxAge time.Duration
	maxCount, maxFailed    uint64
}

func newStatsCommand(app *app) *cobra.Command {
	opts := statsOptions{timeout: 30 * time.Second, since: time.Hour, by: "transport"}
	cmd := &cobra.Command{
		Use:   "stats [transport...]",
		Short: "Show the backlog of each transport",
		Long: `Show the backlog of each transport. Count is Symfony's number: the ready messages, and those whose claim has expired.
A transport past its max_wait, its alarm or a limit gives exit status 2, and one that cannot be measured 1, after the rest is printed.
--max-age and --max-count skip failure transports that are not named. With -q, no table is printed while all is well.`,
		Example: `  msgctl stats
  msgctl stats -q --env prod --max-age 5m --max-failed 10    # in cron
  msgctl stats --watch
  msgctl stats --listen 127.0.0.1:9465
  msgctl stats --by type --since 6h
  msgctl stats high low --format json`,
		RunE: func(cmd *cobra.Command, names []string) error {
			return runStats(cmd.Context(), app, opts, names)
		},
	}
	flags := cmd.Flags()
	flags.Var(formatOf(&opts.format, prometheusFormat), "format", "how to print")
	flags.Var((*secondsValue)(&opts.timeout), "timeout", "give up after this long; 0 waits for ever")
	flags.Var((*secondsValue)(&opts.maxAge), "max-age", "fail if a message has waited longer for a worker")
	flags.Var(choice(&opts.by, "transport", "type"), "by", "with type, show each type's backlog and, from the history, its rates and times")
	flags.Var((*secondsValue)(&opts.since), "since", "with --by type, how far back to look")
	flags.Uint64Var(&opts.maxCount, "max-count", 0, "fail if more messages wait")
	flags.Uint64Var(&opts.maxFailed, "max-failed", 0, "fail if a failure transport holds more messages")
	flags.StringVar(&opts.listen, "listen", "", "keep running, and serve /metrics and, as JSON, /stats at this `address`")
	flags.VarPF((*secondsValue)(&opts.watch), "watch", "", "measure again this often, and show the trend").NoOptDefVal = "2"
	return cmd
}

// measurement is a report that has been checked against its limits.
type measurement struct {
	*stats.Report
	faults, alarms errorList
}

func (o statsOptions) measure(ctx context.Context, app *app, names []string) (m measurement, err error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(o.timeout, config.MaxDelay))
	defer cancel()
	m.Report, err = stats.Collect(ctx, app.config, app.set, names)
	if err != nil {
		return m, err
	}
	var limits stats.Limits
	if app.flags.Changed("max-age") {
		limits.MaxAge = &o.maxAge
	}
	if app.flags.Changed("max-count") {
		limits.MaxCount = new(int64(min(o.maxCount, 1<<62)))
	}
	if app.flags.Changed("max-failed") {
		limits.MaxFailed = new(int64(min(o.maxFailed, 1<<62)))
	}
	m.faults, m.alarms = m.Judge(limits, names), slices.Clone(m.Failing)
	for _, row := range m.Rows {
		m.alarms = append(m.alarms, row.Alarms...)
		if row.Err != nil && !slices.Contains(m.faults, row.Err.Error()) {
			m.faults = append(m.faults, row.Err.Error())
		}
	}
	return m, nil
}

func runStats(ctx context.Context, app *app, opts statsOptions, names []string) error {
	if app.flags.Changed("watch") && opts.format != textFormat {
		return errors.New("--watch is a view for people: leave it or --format out")
	}
	switch byType := opts.by == "type"; {
	case opts.listen != "" && slices.ContainsFunc([]string{"watch", "by", "format"}, app.flags.Changed):
		return errors.New("--listen goes with neither --watch, --by nor --format: leave it out")
	case byType && (slices.ContainsFunc([]string{"watch", "max-age", "max-count", "max-failed"}, app.flags.Changed) ||
		opts.format == prometheusFormat):
		return errors.New("--by type goes with neither --watch, the limits nor --format prometheus: leave it out")
	case !byType && app.flags.Changed("since"):
		return errors.New("--since goes with --by type: add that")
	}
	if err := app.load(toRead, nil); err != nil {
		return err
	} else if opts.by == "type" {
		return runStatsByType(ctx, app, opts, names)
	}
	m, err := opts.measure(ctx, app, names)
	if err != nil {
		return err
	}
	measured := len(m.faults) == 0 || slices.ContainsFunc(m.Rows, func(row stats.Row) bool { return row.Err == nil })
	if measured {
		app.announce()
	}
	for _, warning := range m.Warnings {
		app.warn(warning)
	}
	switch {
	case app.flags.Changed("watch"):
		return watchStats(ctx, app, opts, names, m)
	case opts.listen != "":
		return serveStats(ctx, app, opts, names)
	case opts.format == jsonFormat:
		err = app.printJSON(statsAsJSON(m.Report), "    ")
	case opts.format == prometheusFormat:
		var text string
		text, err = metrics.Text(metrics.Backlog(m.Report))
		if err == nil {
			err = app.printf("%s", text)
		}
	case measured && (!app.quiet || len(m.faults)+len(m.alarms) > 0):
		err = printStats(app, m.Report)
		if len(names) == 0 && len(m.faults) == 0 {
			noteStrays(ctx, app)
		}
	}
	switch {
	case len(m.faults) > 0:
		return append(m.faults, m.alarms...)
	case len(m.alarms) > 0:
		return problem{m.alarms}
	}
	return err
}
