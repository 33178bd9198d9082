// Package metrics speaks Prometheus: the backlog for the textfile collector, and a worker's own figures over HTTP.
package metrics

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"msgctl/internal/stats"
	"msgctl/internal/transport"
)

// label quotes a name that holds more than text, such as an escape code.
func label(name string) string {
	if !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsGraphic(r) }) {
		return strconv.QuoteToGraphic(name)
	}
	return name
}

// Backlog returns the figures of a report. What could not be measured is left out.
func Backlog(report *stats.Report) prometheus.Gatherer {
	registry := prometheus.NewRegistry()
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return promauto.With(registry).NewGaugeVec(prometheus.GaugeOpts{Namespace: "msgctl", Name: name, Help: help}, labels)
	}
	up := gauge("transport_up", "Whether the transport could be measured.", "transport", "role")
	messages := gauge("transport_messages", "Messages in each state.", "transport", "role", "state")
	age := gauge("transport_oldest_age_seconds", "How long the oldest ready or postponed message has waited.", "transport", "role")
	alarm := gauge("transport_alarm", "Whether the transport is past a limit.", "transport", "role")
	workers := gauge("transport_workers", "The msgctl workers that consume the transport.", "transport", "role")
	paused := gauge("transport_paused", "Whether the transport is paused.", "transport", "role")
	entries := gauge("transport_inbox_entries", "Entries in the transport's inbox.", "transport", "role")
	heldKeys := gauge("transport_held_keys", "Keys that a failed message holds.", "transport", "role")
	heldMessages := gauge("transport_held_messages", "Messages that wait behind a held key.", "transport", "role")
	longest := gauge("transport_longest_running_seconds", "For how long the oldest of its running handlers has run.", "transport", "role")
	late := gauge("transport_late_messages", "Ready messages that have waited past max_wait.", "transport", "role")
	breakers := gauge("transport_open_breakers", "The workers whose breaker for the transport is open.", "transport", "role")
	for _, row := range report.Rows {
		labels := []string{label(row.Name), string(row.Role)}
		up.WithLabelValues(labels...).Set(oneIf(row.Err == nil))
		if row.Err != nil {
			continue
		}
		alarm.WithLabelValues(labels...).Set(oneIf(len(row.Alarms) > 0))
		if row.Late != nil {
			late.WithLabelValues(labels...).Set(float64(*row.Late))
		}
		for state, n := range map[string]int64{"ready": row.Ready, "delayed": row.Delayed, "in_flight": row.InFlight, "expired": row.Expired} {
			if n != transport.Unknown {
				messages.WithLabelValues(append(labels, state)...).Set(float64(n))
			}
		}
		if row.OldestAge != transport.Unknown {
			age.WithLabelValues(labels...).Set(row.OldestAge.Seconds())
		}
		if row.Consumers != nil {
			workers.WithLabelValues(labels...).Set(float64(row.Consumers.Workers))
			longest.WithLabelValues(labels...).Set(row.Longest.Seconds)
			paused.WithLabelValues(labels...).Set(oneIf(row.Consumers.Paused))
			breakers.WithLabelValues(labels...).Set(float64(row.Consumers.Breakers))
		}
		if row.Held != nil {
			heldKeys.WithLabelValues(labels...).Set(float64(row.Held.Keys))
			heldMessages.WithLabelValues(labels...).Set(float64(row.Held.Messages))
		}
		if row.InboxEntries != nil {
			entries.WithLabelValues(labels...).Set(float64(*row.InboxEntries))
		}
	}
	if load := report.Totals().Load; load != nil {
		gauge("load", "The sum of weight times ready messages, failures left out.").WithLabelValues().Set(*load)
	}
	gauge("stats_timestamp_seconds", "When this was measured.").WithLabelValues().SetToCurrentTime()
	gauge("failing_workers", "Workers whose process does not stay up.").WithLabelValues().Set(float64(len(report.Failing)))
	return registry
}
