package cmd

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"msgctl/internal/browse"
	"msgctl/internal/config"
)

// typeJSON has null for a figure that is not known.
type typeJSON struct {
	Transport   string   `json:"transport"`
	Type        string   `json:"type"`
	Backlog     *int     `json:"backlog"`
	Handled     *int64   `json:"handled"`
	Failed      *int64   `json:"failed"`
	FailureRate *float64 `json:"failure_rate"`
	WaitP50     *float64 `json:"wait_p50_seconds"`
	WaitP95     *float64 `json:"wait_p95_seconds"`
	RunP50      *float64 `json:"run_p50_seconds"`
	RunP95      *float64 `json:"run_p95_seconds"`
}

func percentage(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }

func runStatsByType(ctx context.Context, app *app, opts statsOptions, names []string) error {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(opts.timeout, config.MaxDelay))
	defer cancel()
	scope, err := browse.NewScope(ctx, app.config, app.set, names)
	if err != nil {
		return err
	}
	t := &table{
		header: []string{"Transport", "Type", "Backlog", "Handled", "Failure rate", "Wait p50", "Wait p95", "Run p50", "Run p95"}, numbersFrom: 2,
	}
	var objects []any
	for _, row := range scope.ByType(ctx, opts.since) {
		v := typeJSON{Transport: row.Transport, Type: row.Type, Backlog: row.Backlog}
		if row.HasHistory {
			v.Handled, v.Failed = &row.Handled, &row.Failed
		}
		if row.Took != nil {
			v.FailureRate, v.RunP50, v.RunP95 = new(row.FailureRate()), &row.Took[0], &row.Took[1]
		}
		if row.Waited != nil {
			v.WaitP50, v.WaitP95 = &row.Waited[0], &row.Waited[1]
		}
		objects = append(objects, v)
		t.add(v.Transport, clip(cmp.Or(v.Type, undecodableType), 100),
			textOr("-", v.Backlog, strconv.Itoa), textOr("-", v.Handled, figure), textOr("-", v.FailureRate, percentage),
			textOr("-", v.WaitP50, formatSeconds), textOr("-", v.WaitP95, formatSeconds),
			textOr("-", v.RunP50, formatSeconds), textOr("-", v.RunP95, formatSeconds))
	}
	if len(objects) > 0 {
		err = app.printEither(opts.format, t, objects)
	} else if len(scope.Faults) == 0 {
		app.notef("There is no message to count.")
	}
	if !app.config.HasHistory() {
		app.notef("History is off, so only the backlog is known. Set history in %s.", config.FileName)
	}
	if len(scope.Faults) > 0 {
		return errorList(scope.Faults)
	}
	return err
}

// throughputText is the part of stats --watch that comes from the history.
func throughputText(ctx context.Context, app *app, opts statsOptions, names []string) (string, error) {
	if !app.config.HasHistory() {
		return "", nil
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(opts.timeout, config.MaxDelay))
	defer cancel()
	scope, err := browse.NewScope(ctx, app.config, app.set, names)
	if err != nil {
		return "\n" + app.red(printable(err.Error())) + "\n", nil
	}
	window := max(opts.watch, 10*time.Second)
	t := &table{header: []string{"Transport", "Type", "Handled", "Failure rate"}, numbersFrom: 2}
	for _, row := range scope.Recent(ctx, window) {
		t.add(row.Transport, clip(cmp.Or(row.Type, undecodableType), 100),
			fmt.Sprintf("%.1f/s", float64(row.Handled)/window.Seconds()), percentage(row.FailureRate()))
	}
	if len(scope.Faults) > 0 {
		return "\n" + app.red(printable(scope.Faults[0])) + "\n", nil
	} else if len(t.rows) == 0 {
		return "", nil
	}
	text, err := app.renderTable(t)
	return fmt.Sprintf("\nIn the last %v:\n%s", window, text), err
}
