// Package stats measures the backlog of transports. It only reads.
package stats

import (
	"context"
	"slices"
	"strings"

	"msgctl/internal/config"
	"msgctl/internal/transport"
	"msgctl/internal/transport/connect"
)

// Row is one transport's backlog, or why it could not be measured.
type Row struct {
	Name string
	transport.Backlog
	Crew *transport.Crew // nil if that cannot be known
	Err  error
}

// Count is Symfony's number: the messages that a worker could take now.
func (r Row) Count() int64 { return r.Ready + max(r.Expired, 0) }

// Report is the result of Collect.
type Report struct {
	Rows []Row
	// Uncountable names the transports that store nothing, such as sync, or that we cannot read.
	Uncountable []string
	Warnings    []string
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
		if names, err = set.QueueNames(ctx); err != nil {
			return nil, err
		}
	}
	report := &Report{}
	for i, name := range names {
		t, err := cfg.Transport(name)
		if base, aside := strings.CutSuffix(name, config.UndecodableSuffix); t == nil && aside && cfg.TakesFailures(base) {
			if t, err = cfg.Transport(base); err == nil {
				t = t.Undecodable()
			}
		}
		switch {
		case slices.Contains(names[:i], name):
		case t == nil && !all:
			return nil, err
		case all && t != nil && t.Unsupported:
			report.Uncountable = append(report.Uncountable, name)
		case err != nil:
			report.Rows = append(report.Rows, Row{Name: name, Err: err})
		case t.InProcess():
			report.Uncountable = append(report.Uncountable, name)
		default:
			report.Rows = append(report.Rows, report.measure(ctx, set, t))
		}
	}
	if all && len(cfg.Transports) > 0 {
		// Our own queues are no configured transport's, and show once they hold something.
		for _, t := range ownQueues(cfg) {
			if row := report.measure(ctx, set, t); row.Err == nil && row.Total() > 0 {
				report.Rows = append(report.Rows, row)
			}
		}
	}
	return report, nil
}

func ownQueues(cfg *config.Config) []*config.Transport {
	var queues []*config.Transport
	for _, name := range cfg.FailureTransports() {
		if t, err := cfg.Transport(name); err == nil && t.Kind == config.Doctrine {
			if cfg.Configured(name) == nil {
				queues = append(queues, t)
			}
			queues = append(queues, t.Undecodable())
		}
	}
	return queues
}

func (r *Report) measure(ctx context.Context, set *connect.Set, t *config.Transport) Row {
	row := Row{Name: t.Name}
	opened, err := set.Open(t)
	if err == nil {
		row.Backlog, err = opened.Backlog(ctx)
	}
	if db, dbErr := set.Home(t); err == nil && dbErr == nil {
		row.Crew, _ = db.Crew(ctx, t) // the figures stand even if this fails
	}
	if clocked, ok := opened.(transport.Clocked); ok && err == nil {
		if warning, _ := clocked.ClockWarning(ctx); warning != "" && !slices.Contains(r.Warnings, warning) {
			r.Warnings = append(r.Warnings, warning)
		}
	}
	row.Err = err
	return row
}
