package cmd

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"golang.org/x/term"

	"msgctl/internal/stats"
)

// watchStats shows m and the measurements after it until ctx ends. On a terminal each replaces the one before.
func watchStats(ctx context.Context, app *app, opts statsOptions, names []string, m measurement) error {
	const shortest = 100 * time.Millisecond
	interval, trends := max(opts.watch, shortest), map[string]*stats.Trend{}
	for first := true; ; first = false {
		frame, err := watchFrame(app, m, trends, interval)
		if err != nil {
			return err
		}
		throughput, err := throughputText(ctx, app, opts, names)
		frame += throughput
		if err != nil || ctx.Err() != nil {
			return err
		}
		if _, height, err := term.GetSize(int(app.stdout.Fd())); err == nil {
			lines := strings.Split(frame, "\n")
			if height > 1 && len(lines) > height {
				lines = append(lines[:height-1], "…")
			}
			// With wrapping off, a line that is too long cannot scroll the frame.
			frame = "\x1b[?7l\x1b[H\x1b[K" + strings.Join(lines, "\n\x1b[K") + "\x1b[J\x1b[?7h"
			if first {
				frame = "\x1b[2J" + frame
			}
		} else {
			frame += "\n"
		}
		if err := app.printf("%s", frame); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
		case <-time.After(interval):
			m, err = opts.measure(ctx, app, names)
			if err != nil {
				m = measurement{Report: &stats.Report{}, faults: errorList{err.Error()}}
			}
		}
		if ctx.Err() != nil {
			return nil
		}
	}
}

func watchFrame(app *app, m measurement, trends map[string]*stats.Trend, interval time.Duration) (string, error) {
	now := time.Now()
	frame, err := app.renderTable(statsTable(m.Report, []string{
		"Count", "Oldest", "Workers", "Change", "Empty in", "Trend",
	}, func(row stats.Row) []string {
		if trends[row.Name] == nil {
			trends[row.Name] = &stats.Trend{}
		}
		trend, change, empty := trends[row.Name], "-", "-"
		trend.Add(row.Count(), now)
		if rate, known := trend.Rate(); known && rate != 0 && math.Abs(rate) < 10 {
			change = fmt.Sprintf("%+.1f/s", rate)
		} else if known && rate != 0 {
			change = fmt.Sprintf("%+.0f/s", rate)
		}
		if left, drains := trend.TimeToDrain(); drains && row.Count() > 0 {
			empty = formatSpan(left)
		}
		return []string{
			figure(row.Count()), oldestText(row), consumersText(row.Consumers),
			change, empty, fmt.Sprintf("%*s", stats.TrendSize, trend.Sparkline()),
		}
	}))
	frame = fmt.Sprintf("%s UTC, every %v. Ctrl-C ends it.\n\n%s\n", formatTime(now), interval, frame)
	if len(m.Rows) > 0 {
		frame += totalsText(m.Report) + "\n"
	}
	for _, text := range append(m.faults, m.alarms...) {
		for _, line := range app.wrap(printable(text), 0) {
			frame += app.red(line) + "\n"
		}
	}
	return frame, err
}
