package cmd

import (
	"context"
	"sync/atomic"
	"time"

	"msgctl/internal/consume"
	"msgctl/internal/metrics"
	"msgctl/internal/supervise"
)

// poolMember reports to msgctl run, whose worker this process is.
type poolMember struct {
	*supervise.Link
	meter  *metrics.Worker
	worker atomic.Pointer[consume.Worker]
}

// joinPool returns nil unless msgctl run has started the process. If that is killed, the worker interrupts its handlers and exits.
func joinPool(app *app, meter *metrics.Worker) *poolMember {
	link := supervise.OpenLink()
	if link == nil {
		return nil
	}
	m := &poolMember{Link: link, meter: meter}
	go func() {
		for link.Await() {
			if worker := m.worker.Load(); worker != nil {
				worker.Crowd()
			}
		}
		app.signals.abortNow()
	}()
	return m
}

// follow reports on a worker that has passed its checks, until ctx ends.
func (m *poolMember) follow(ctx context.Context, worker *consume.Worker) {
	const interval, metricsEvery = 250 * time.Millisecond, 4
	m.worker.Store(worker)
	for n, taking := 0, worker.Lifetime().Taking.Done(); ; n++ {
		m.Send(func() supervise.Report {
			report := supervise.Report{Stopping: worker.Lifetime().Taking.Err() != nil}
			report.Busy = worker.Busy()
			if err := worker.Err(); err != nil {
				report.Error = err.Error()
			}
			if err := m.meter.Ready(); err != nil {
				report.Unready = err.Error()
			}
			if m.WantsMetrics() && n%metricsEvery == 0 {
				report.Metrics, _ = metrics.Text(m.meter) // what could be gathered
			}
			return report
		})
		select {
		case <-taking:
			taking = nil
		case <-time.After(interval):
		case <-ctx.Done():
			return
		}
	}
}

// leave tells with which error the process exits, if any.
func (m *poolMember) leave(err error) {
	if m != nil && err != nil {
		m.Send(func() supervise.Report { return supervise.Report{Stopping: true, Error: err.Error()} })
	}
}
