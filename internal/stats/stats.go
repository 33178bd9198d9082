// Package stats measures the backlog of transports, and holds it against limits. It only reads.
package stats

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/fleet"
	"msgctl/internal/inbox"
	"msgctl/internal/transport"
	"msgctl/internal/transport/broker"
	"msgctl/internal/transport/connect"
)

// Role is what a transport is for.
type Role string

// The roles.
const (
	Queue   Role = "queue"
	Outbox  Role = "outbox"
	Failure Role = "failure" // also of the rows that were set aside
)

// Row is one transport's backlog, or why it could not be measured.
type Row struct {
	Name string
	Role Role
	transport.Backlog
	Late         *int64               // the ready messages that have waited past max_wait; nil if it has none
	Consumers    *transport.Consumers // nil if that cannot be known
	InboxEntries *int64               // nil if it has no inbox, or that cannot be read
	Held         *transport.Held      // nil unless failures hold its keys, and that can be read
	Longest      transport.RunningAt  // of its running handlers; zero if there is none
	Alarms       []string             // the limits that it is past
	Err          error

	settings *config.Transport
	handlers
}

// handlers is what else is known of a transport's running messages.
type handlers struct {
	holder     *transport.RunningAt // the message that holds up an ordered broker
	runningErr error                // why Longest is not known, if an alarm needs it
}

// Count is Symfony's number: the messages that a worker could take now.
func (r Row) Count() int64 { return r.Ready + max(r.Expired, 0) }

// Waited is the longest time that a message has waited for a worker. For a
// message whose claim has expired, it counts from the end of the claim.
func (r Row) Waited() time.Duration { return max(r.OldestAge, r.ExpiredAge) }

// Report is the result of Collect.
type Report struct {
	Rows []Row
	// Uncountable names the transports that store nothing, such as sync, or that we cannot read.
	Uncountable []string
	Warnings    []string
	Failing     []string // describes each worker whose process does not stay up
}

// Collect measures the named transports, or all. A transport that cannot be
// measured is reported in its row, and does not stop the others.
func Collect(ctx context.Context, cfg *config.Config, set *connect.Set, names []string) (*Report, error) {
	all := len(names) == 0
	if all {
		names = cfg.Names()
	}
	if len(names) == 0 {
		var err error
		names, err = set.QueueNames(ctx)
		if err != nil {
			return nil, err
		}
	}
	report := &Report{}
	var own []*config.Transport
	for i, name := range names {
		t, err := cfg.Transport(name)
		if base, aside := strings.CutSuffix(name, config.UndecodableSuffix); t == nil && aside && cfg.TakesFailures(base) {
			t, err = cfg.Transport(base)
			if err == nil {
				t = cfg.Undecodable(t)
			}
		}
		if waiting := cfg.WaitingQueue(name); t == nil && waiting != nil {
			t, err = waiting, nil
		}
		switch {
		case slices.Contains(names[:i], name):
		case t == nil && !all:
			return nil, err
		case all && t != nil && (t.Unsupported || cfg.Console != nil && cfg.LacksDriver(t)), err == nil && t.InProcess():
			report.Uncountable = append(report.Uncountable, name)
		case err != nil:
			report.Rows = append(report.Rows, Row{Name: name, Role: roleOf(cfg, name), Err: err})
		default:
			report.Rows = append(report.Rows, report.measure(ctx, cfg, set, t))
			if cfg.TakesFailures(name) {
				own = append(own, cfg.Undecodable(t))
			}
			if waiting := cfg.WaitingQueueOf(t); waiting != nil {
				own = append(own, waiting)
			}
		}
	}
	if name := config.FallbackFailureQueue; all && (cfg.Console != nil || slices.Contains(cfg.FailureTransports(), name)) {
		t, _ := cfg.Transport(name)
		own = append(own, t, cfg.Undecodable(t))
	}
	// The queues that msgctl keeps for itself are not configured transports, and are listed only when they hold messages.
	for _, t := range own {
		if !slices.ContainsFunc(report.Rows, func(r Row) bool { return r.Name == t.Name }) {
			if row := report.measure(ctx, cfg, set, t); row.Err == nil && row.Total() > 0 {
				report.Rows = append(report.Rows, row)
			}
		}
	}
	if all {
		names = nil
	}
	if f, err := fleet.Of(cfg, set, nil); err == nil && slices.ContainsFunc(report.Rows, func(r Row) bool { return r.Consumers != nil }) {
		report.Failing, _ = f.Failing(ctx, names) // as with the consumers, the backlog is reported all the same
	}
	return report, nil
}

func roleOf(cfg *config.Config, name string) Role {
	switch t := cfg.Configured(name); {
	case cfg.TakesFailures(strings.TrimSuffix(name, config.UndecodableSuffix)):
		return Failure
	case t != nil && cfg.IsRelayed(t):
		return Outbox
	default:
		return Queue
	}
}

func (r *Report) measure(ctx context.Context, cfg *config.Config, set *connect.Set, t *config.Transport) Row {
	row := Row{Name: t.Name, Role: roleOf(cfg, t.Name), settings: t}
	opened, err := set.Open(t)
	if err == nil {
		row.Backlog, err = opened.Backlog(ctx)
	}
	if err == nil && t.MaxWait > 0 {
		row.Late, err = countLate(ctx, opened, t.MaxWait, row.OldestAge)
	}
	row.Err = err
	if err != nil {
		return row
	}
	// The backlog is reported even if the further measurements below fail.
	if db, err := set.Home(t); err == nil {
		row.Consumers, _ = fleet.Consumers(ctx, db, cmp.Or(t.WaitsFor, t))
		running, err := fleet.Running(ctx, db, t)
		if i := slices.IndexFunc(running, func(r transport.RunningAt) bool { return r.HoldsUp }); i >= 0 {
			row.holder = new(running[i])
			running = slices.Delete(running, i, i+1)
		}
		if len(running) > 0 {
			row.Longest = running[0]
		} else if t.Alarm.MaxRuntime > 0 {
			row.runningErr = cmp.Or(err, fleet.CheckRunning(ctx, db))
		}
	}
	if clocked, ok := opened.(transport.Clocked); ok {
		if warning, _ := clocked.ClockWarning(ctx, transport.ClockSample); warning != "" && !slices.Contains(r.Warnings, warning) {
			r.Warnings = append(r.Warnings, warning)
		}
	}
	if t.HoldsKeys() {
		if keyed, err := set.Keyed(t, nil); err == nil {
			row.Held, _ = keyed.Held(ctx)
		}
	}
	if in, _ := inbox.Open(t, set); in != nil {
		if n, err := in.Size(ctx); err == nil {
			row.InboxEntries = &n
		}
	}
	return row
}

// countLate returns nil for a transport that cannot tell.
func countLate(ctx context.Context, opened transport.Transport, maxWait, oldest time.Duration) (*int64, error) {
	counter, counts := opened.(transport.LateCounter)
	if b, isBroker := opened.(*broker.Transport); isBroker {
		counter, counts = b.Driver.(transport.LateCounter)
	}
	switch {
	case !counts:
		return nil, nil
	case oldest <= maxWait:
		return new(int64), nil
	}
	late, err := counter.CountLate(ctx, maxWait)
	return &late, err
}

// Totals are figures over all the rows. A total is nil if it depends on a row that could not be measured.
type Totals struct {
	Load      *float64 // the sum of weight times ready, failures left out
	OutboxLag *time.Duration
	Failed    *int64 // in any state
}

// Totals adds the rows up.
func (r *Report) Totals() Totals {
	var load float64
	var lag time.Duration
	var failed int64
	t := Totals{&load, &lag, &failed}
	for _, row := range r.Rows {
		switch {
		case row.Role == Failure && row.Err != nil:
			t.Failed = nil
		case row.Role == Failure:
			failed += row.Total()
		case row.Err != nil || row.settings.GaugeErr != nil:
			t.Load = nil
		default:
			load += row.settings.Weight * float64(row.Ready)
		}
		if row.Role == Outbox && (row.Err != nil || row.OldestAge == transport.Unknown) {
			t.OutboxLag = nil
		} else if row.Role == Outbox {
			lag = max(lag, row.Waited())
		}
	}
	return t
}
