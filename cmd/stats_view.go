package cmd

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"msgctl/internal/stats"
	"msgctl/internal/transport"
)

func printStats(app *app, report *stats.Report) error {
	for _, name := range report.Uncountable {
		if !app.config.Configured(name).InProcess() {
			app.notef("The %q transport is of a kind that msgctl cannot count.", name)
		}
	}
	for _, row := range report.Rows {
		if row.Postponed > 0 {
			app.notef("An outage has postponed %s of %q. They count as delayed.", messages(row.Postponed), row.Name)
		}
	}
	if len(report.Rows) == 0 {
		return app.printf("There are no messages.\n")
	}
	header := []string{"Count", "Ready", "Delayed", "In flight", "Expired", "Oldest", "Workers"}
	if slices.ContainsFunc(report.Rows, func(row stats.Row) bool { return row.Late != nil }) {
		header = append(header, "Late")
	}
	text, err := app.renderTable(statsTable(report, header, func(row stats.Row) []string {
		return []string{
			figure(row.Count()), figure(row.Ready), figure(row.Delayed), figure(row.InFlight),
			figure(row.Expired), oldestText(row), consumersText(row.Consumers), textOr("-", row.Late, figure),
		}[:len(header)]
	}))
	if err != nil {
		return err
	}
	text += "\n" + totalsText(report) + "\n"
	for _, row := range report.Rows {
		text += pauseText(row)
		if h := row.Held; h != nil && h.Keys > 0 {
			text += printable(fmt.Sprintf("Held in %q: %s, with %s behind. A key is held until its failed message is retried or removed.",
				row.Name, counted(h.Keys, "key"), messages(h.Messages))) + "\n"
		}
	}
	return app.printf("%s", text)
}

// pauseText returns a line about a pause that has an end or a reason.
func pauseText(row stats.Row) string {
	c := row.Consumers
	if c == nil || c.PauseReason == "" && c.PausedUntil.IsZero() {
		return ""
	}
	text := fmt.Sprintf("The %q transport is paused", row.Name)
	if !c.PausedUntil.IsZero() {
		text += " until " + formatTime(c.PausedUntil)
	}
	if c.PauseReason != "" {
		text += ": " + c.PauseReason
	}
	return printable(text) + "\n"
}

func noteStrays(ctx context.Context, app *app) {
	for _, t := range stats.Strays(ctx, app.config, app.set) {
		app.notef("No transport names the queue %q. See its messages with msgctl show.", t.Name)
	}
}

// statsTable returns a table with one row for each transport. A transport that could not be measured gets a "?" for every figure.
func statsTable(report *stats.Report, header []string, figures func(stats.Row) []string) *table {
	t := &table{header: append([]string{"Transport"}, header...), numbersFrom: 1}
	for i, row := range report.Rows {
		cells := slices.Repeat([]string{"?"}, len(header))
		if row.Err == nil {
			cells = figures(row)
		}
		t.add(append([]string{row.Name}, cells...)...)
		if row.Err != nil || len(row.Alarms) > 0 {
			t.alarming = append(t.alarming, i)
		}
	}
	return t
}

func figure(n int64) string {
	if n == transport.Unknown {
		return "?"
	}
	return strconv.FormatInt(n, 10)
}

func oldestText(row stats.Row) string {
	switch {
	case row.Ready+row.Postponed == 0 && row.OldestAge <= 0:
		return "-"
	case row.OldestAge == transport.Unknown:
		return "?"
	default:
		return formatSpan(row.OldestAge)
	}
}

func consumersText(consumers *transport.Consumers) string {
	switch {
	case consumers == nil:
		return "?"
	case consumers.Paused:
		return fmt.Sprintf("%d, paused", consumers.Workers)
	case consumers.Breakers > 0:
		return fmt.Sprintf("%d, breaker open", consumers.Workers)
	default:
		return strconv.Itoa(consumers.Workers)
	}
}

// textOr formats a value, or returns missing if the value is nil.
func textOr[T any](missing string, value *T, format func(T) string) string {
	if value == nil {
		return missing
	}
	return format(*value)
}

func totalsText(report *stats.Report) string {
	totals := report.Totals()
	parts := []string{"Load " + textOr("?", totals.Load, func(load float64) string { return strconv.FormatFloat(load, 'f', -1, 32) })}
	has := func(role stats.Role) bool {
		return slices.ContainsFunc(report.Rows, func(row stats.Row) bool { return row.Role == role })
	}
	if has(stats.Outbox) {
		parts = append(parts, "outbox lag "+textOr("?", totals.OutboxLag, formatSpan))
	}
	if has(stats.Failure) {
		parts = append(parts, "failed "+textOr("?", totals.Failed, figure))
	}
	entries, inboxes := int64(0), false
	for _, row := range report.Rows {
		if row.InboxEntries != nil {
			entries, inboxes = entries+*row.InboxEntries, true
		}
	}
	if inboxes {
		parts = append(parts, "inbox entries "+figure(entries))
	}
	return strings.Join(parts, ", ") + "."
}

// statsAsJSON extends the shape of Symfony's messenger:stats.
func statsAsJSON(report *stats.Report) any {
	totals := report.Totals()
	var lag *int64
	if totals.OutboxLag != nil {
		lag = known(*totals.OutboxLag, time.Second)
	}
	return struct {
		Transports  statsRows `json:"transports"`
		Uncountable []string  `json:"uncountable_transports,omitempty"`
		Load        *float64  `json:"load"`
		OutboxLag   *int64    `json:"outbox_lag_seconds"`
		Failed      *int64    `json:"failed"`
		Failing     []string  `json:"failing_workers,omitempty"`
	}{report.Rows, report.Uncountable, totals.Load, lag, totals.Failed, report.Failing}
}

// statsRows is an object keyed by transport, in the order of the settings.
type statsRows []stats.Row

type consumersJSON struct {
	Workers     int       `json:"workers"`
	Breakers    int       `json:"open_breakers,omitempty"`
	Paused      bool      `json:"paused"`
	PauseReason string    `json:"pause_reason,omitempty"`
	PausedUntil time.Time `json:"paused_until,omitzero"`
}

type countsJSON struct {
	Count     int64  `json:"count"`
	Ready     int64  `json:"ready"`
	Delayed   *int64 `json:"delayed"`
	Postponed int64  `json:"postponed,omitempty"`
	InFlight  *int64 `json:"in_flight"`
	Expired   *int64 `json:"expired"`
	Late      *int64 `json:"late,omitempty"`
}

type heldJSON struct {
	Keys     int64 `json:"held_keys"`
	Messages int64 `json:"held_messages"`
}

func (rows statsRows) MarshalJSON() ([]byte, error) {
	entries := make([]string, len(rows))
	for i, row := range rows {
		var value any = struct {
			countsJSON
			Age *int64 `json:"oldest_age_seconds"`
			*consumersJSON
			*heldJSON
			Longest int64      `json:"longest_running_seconds,omitempty"`
			Role    stats.Role `json:"role"`
			Inbox   *int64     `json:"inbox_entries,omitempty"`
			Alarms  []string   `json:"alarms,omitempty"`
		}{
			countsJSON{row.Count(), row.Ready, known(row.Delayed, 1), row.Postponed, known(row.InFlight, 1), known(row.Expired, 1), row.Late},
			known(row.OldestAge, time.Second),
			(*consumersJSON)(row.Consumers), (*heldJSON)(row.Held), int64(row.Longest.Seconds), row.Role, row.InboxEntries, row.Alarms,
		}
		if row.Err != nil {
			value = map[string]string{"error": row.Err.Error()}
		}
		entry, err := json.Marshal(map[string]any{row.Name: value})
		if err != nil {
			return nil, err
		}
		entries[i] = string(entry[1 : len(entry)-1])
	}
	return []byte("{" + strings.Join(entries, ",") + "}"), nil
}

// known returns a figure in the given unit, or nil if the figure is unknown.
func known[N ~int64](n, unit N) *int64 {
	if n == transport.Unknown {
		return nil
	}
	return new(int64(n / unit))
}
