package stats

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/transport"
)

// Limits are those of the command line. They override a transport's own.
type Limits struct {
	// Alarm applies to a failure transport only if that is named.
	config.Alarm
	MaxFailed *int64 // applies to every failure transport
}

// Judge fills in each row's alarms, and returns the limits that cannot be measured.
func (r *Report) Judge(given Limits, named []string) (unmeasured []string) {
	for i := range r.Rows {
		row := &r.Rows[i]
		if row.Err != nil {
			continue
		}
		// The count stays up while postponed messages are tried again, or an alarm would go on and off through an outage.
		limits, count := row.settings.Alarm, max(row.Count()+row.Postponed, row.PostponedInAnyState)
		if row.settings.GaugeErr != nil {
			unmeasured, limits = append(unmeasured, row.settings.GaugeErr.Error()), config.Alarm{}
		}
		if row.Role != Failure || slices.Contains(named, row.Name) ||
			slices.Contains(named, strings.TrimSuffix(row.Name, config.UndecodableSuffix)) {
			limits = config.Alarm{MaxAge: cmp.Or(given.MaxAge, limits.MaxAge), MaxCount: cmp.Or(given.MaxCount, limits.MaxCount)}
		}
		if row.Role == Failure { // a failed message counts in every state, even when it is delayed
			count, limits.MaxCount = row.Total(), cmp.Or(given.MaxFailed, limits.MaxCount)
		}
		if limits.MaxCount != nil && count > *limits.MaxCount {
			row.Alarms = append(row.Alarms, fmt.Sprintf("transport %q has %d waiting, past the limit of %d", row.Name, count, *limits.MaxCount))
		}
		if hold := row.Hold(); hold != "" { // it is in no failure transport, and a broker may not tell its age
			row.Alarms = append(row.Alarms, hold)
		}
		if row.runningErr != nil {
			unmeasured = append(unmeasured, fmt.Sprintf("transport %q cannot tell how long its handlers have run: %v", row.Name, row.runningErr))
		} else if hang := row.Hang(); hang != "" {
			row.Alarms = append(row.Alarms, hang)
		}
		if missed := row.MissedDeadline(); missed != "" {
			row.Alarms = append(row.Alarms, missed)
		}
		switch {
		case limits.MaxAge == nil:
		case row.OldestAge == transport.Unknown:
			unmeasured = append(unmeasured, fmt.Sprintf("transport %q cannot tell how long a message has waited: limit its count instead", row.Name))
		case row.Waited() > *limits.MaxAge:
			row.Alarms = append(row.Alarms, fmt.Sprintf("transport %q is late: its oldest message has waited %v, past the limit of %v",
				row.Name, row.Waited(), *limits.MaxAge))
		}
	}
	return unmeasured
}

// MissedDeadline describes a transport whose oldest message is clearly past its max_wait, or returns "".
func (r Row) MissedDeadline() string {
	const leeway = 2 * time.Second
	if r.Err != nil || r.Late == nil || r.Waited()-r.settings.MaxWait <= max(r.settings.MaxWait/10, leeway) {
		return ""
	}
	return fmt.Sprintf("transport %q has %d late: its oldest message has waited %v, past its max_wait of %v",
		r.Name, *r.Late, r.Waited(), r.settings.MaxWait)
}

// Hold describes a message that holds up an ordered broker, or returns "".
func (r Row) Hold() string {
	if r.holder == nil {
		return ""
	}
	return fmt.Sprintf("transport %q is held up: message %s has used up its retries, and has kept the others waiting for %v",
		r.Name, r.holder.ID, r.holder.Time().Truncate(time.Second))
}

// Hang describes a handler that is past the transport's max_runtime, or returns "".
func (r Row) Hang() string {
	if r.Err != nil || r.settings.Alarm.MaxRuntime == 0 || r.Longest.Time() <= r.settings.Alarm.MaxRuntime {
		return ""
	}
	return fmt.Sprintf("transport %q has a handler that may hang: message %s has run for %v on %s (pid %d), past the limit of %v",
		r.Name, r.Longest.ID, r.Longest.Time().Truncate(time.Second), r.Longest.Host, r.Longest.PID, r.settings.Alarm.MaxRuntime)
}
