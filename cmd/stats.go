package cmd

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"msgctl/internal/stats"
	"msgctl/internal/transport"
)

type statsOptions struct {
	format  formatValue
	timeout time.Duration
}

func newStatsCommand(app *app) *cobra.Command {
	opts := statsOptions{format: "txt", timeout: 30 * time.Second}
	cmd := &cobra.Command{
		Use:   "stats [transport...]",
		Short: "Show the backlog of each transport",
		Long: `Show the backlog of each transport. Count is Symfony's number: the ready messages, and those whose claim has expired.
A transport that cannot be measured gives exit status 1, after the rest is printed.`,
		Example: "  msgctl stats\n  msgctl stats high low --format json",
		RunE: func(cmd *cobra.Command, names []string) error {
			return runStats(cmd.Context(), app, opts, names)
		},
	}
	cmd.Flags().Var(&opts.format, "format", "how to print")
	cmd.Flags().Var((*secondsValue)(&opts.timeout), "timeout", "give up after this long; 0 waits for ever")
	for _, name := range []string{"max-age", "max-count", "watch"} {
		refuse(cmd.Flags(), name, "", notSupported)
	}
	return cmd
}

func runStats(ctx context.Context, app *app, opts statsOptions, names []string) error {
	if err := app.load(nil); err != nil {
		return err
	}
	if opts.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, opts.timeout)
		defer cancel()
	}
	report, err := stats.Collect(ctx, app.config, app.set, names)
	if err != nil {
		return err
	}
	var causes errorList
	for _, row := range report.Rows {
		if row.Err != nil && !slices.Contains(causes, row.Err.Error()) {
			causes = append(causes, row.Err.Error())
		}
	}
	measured := len(causes) == 0 || slices.ContainsFunc(report.Rows, func(row stats.Row) bool { return row.Err == nil })
	if measured {
		app.announce()
	}
	for _, warning := range report.Warnings {
		app.log.Warn(warning)
	}
	if opts.format == jsonFormat {
		err = app.printJSON(statsJSON{Transports: report.Rows, Uncountable: report.Uncountable}, "    ")
	} else if measured {
		err = printStats(app, report)
	}
	if len(causes) > 0 {
		return causes
	}
	return err
}

func printStats(app *app, report *stats.Report) error {
	t := &table{header: []string{"Transport", "Count", "Ready", "Delayed", "In flight", "Expired", "Oldest", "Workers"}, numbersFrom: 1}
	for _, row := range report.Rows {
		cells := []string{row.Name}
		for _, n := range []int64{row.Count(), row.Ready, row.Delayed, row.InFlight, row.Expired} {
			cells = append(cells, strings.Replace(strconv.FormatInt(n, 10), "-1", "?", 1))
		}
		if cells = append(cells, "-"); row.Ready > 0 && row.OldestAge == transport.Unknown {
			cells[len(cells)-1] = "?"
		} else if row.Ready > 0 {
			cells[len(cells)-1] = row.OldestAge.String()
		}
		cells = append(cells, crewText(row.Crew))
		if row.Err != nil {
			cells = append(cells[:1], slices.Repeat([]string{"?"}, len(t.header)-1)...)
		}
		t.add(cells...)
	}
	for _, name := range report.Uncountable {
		app.notef("The %q transport is of a kind that msgctl cannot count.", name)
	}
	if len(t.rows) == 0 {
		return app.printf("There are no messages.\n")
	}
	return app.printTable(t)
}

func crewText(crew *transport.Crew) string {
	switch {
	case crew == nil:
		return "?"
	case crew.Paused:
		return fmt.Sprintf("%d, paused", crew.Workers)
	default:
		return strconv.Itoa(crew.Workers)
	}
}

type crewJSON struct {
	Workers int  `json:"workers"`
	Paused  bool `json:"paused"`
}

// statsJSON extends the shape of Symfony's messenger:stats.
type statsJSON struct {
	Transports  statsRows `json:"transports"`
	Uncountable []string  `json:"uncountable_transports,omitempty"`
}

// statsRows is an object keyed by transport, in the order of the settings.
type statsRows []stats.Row

func (rows statsRows) MarshalJSON() ([]byte, error) {
	out := []byte("{")
	for i, row := range rows {
		var value any = struct {
			Count    int64  `json:"count"`
			Ready    int64  `json:"ready"`
			Delayed  *int64 `json:"delayed"`
			InFlight *int64 `json:"in_flight"`
			Expired  *int64 `json:"expired"`
			Age      *int64 `json:"oldest_age_seconds"`
			*crewJSON
		}{row.Count(), row.Ready, known(row.Delayed, 1), known(row.InFlight, 1), known(row.Expired, 1), known(row.OldestAge, time.Second), (*crewJSON)(row.Crew)}
		if row.Err != nil {
			value = map[string]string{"error": row.Err.Error()}
		}
		entry, err := json.Marshal(map[string]any{row.Name: value})
		if err != nil {
			return nil, err
		}
		if i > 0 {
			out = append(out, ',')
		}
		out = append(out, entry[1:len(entry)-1]...)
	}
	return append(out, '}'), nil
}

// known returns a figure in its unit, or nil.
func known[N ~int64](n, unit N) *int64 {
	if n == transport.Unknown {
		return nil
	}
	return new(int64(n / unit))
}
