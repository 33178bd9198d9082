package metrics

import (
	"cmp"
	"errors"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"msgctl/internal/consume"
	"msgctl/internal/handler/process"
	"msgctl/internal/transport"
)

// Worker counts what a worker does.
type Worker struct {
	*prometheus.Registry
	outcomes, restarts, late *prometheus.CounterVec
	ready                    atomic.Pointer[func() error]
	handling, waiting        *prometheus.HistogramVec
	types                    *byType
}

// NewWorker returns the figures of a worker that is still starting.
func NewWorker() *Worker {
	m := &Worker{Registry: prometheus.NewRegistry()}
	with := promauto.With(m)
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "msgctl_ready", Help: "Whether the worker runs, and reaches its transports.",
	}, func() float64 { return oneIf(m.Ready() == nil) })
	m.late = with.NewCounterVec(prometheus.CounterOpts{
		Name: "msgctl_late_starts_total", Help: "Messages that started after their transport's max_wait.",
	}, []string{"transport"})
	m.types = newByType(with)
	m.outcomes = with.NewCounterVec(prometheus.CounterOpts{
		Name: "msgctl_outcomes_total", Help: "Messages by what became of them.",
	}, []string{"transport", "outcome"})
	m.handling = with.NewHistogramVec(prometheus.HistogramOpts{
		Name: "msgctl_handling_seconds", Help: "How long an attempt took.", Buckets: prometheus.ExponentialBuckets(0.001, 4, 11),
	}, []string{"transport"})
	m.waiting = with.NewHistogramVec(prometheus.HistogramOpts{
		Name: "msgctl_waiting_seconds", Help: "How long a message had been available when it was claimed.",
		Buckets: []float64{1, 2, 5, 15, 60, 300, 900, 3600, 21600},
	}, []string{"transport"})
	m.restarts = with.NewCounterVec(prometheus.CounterOpts{
		Name: "msgctl_restarts_total", Help: "Long-lived handler processes that ended, by why.",
	}, []string{"reason"})
	return m
}

func oneIf(is bool) float64 {
	if is {
		return 1
	}
	return 0
}

// Observe is for consume.Options.
func (m *Worker) Observe(o consume.Observation) {
	name := label(o.Transport)
	m.types.observe(name, o)
	m.outcomes.WithLabelValues(name, string(o.Outcome)).Inc()
	if o.Late {
		m.late.WithLabelValues(name).Inc()
	}
	if o.Took > 0 {
		m.handling.WithLabelValues(name).Observe(o.Took.Seconds())
	}
	if o.Waited > 0 {
		m.waiting.WithLabelValues(name).Observe(o.Waited.Seconds())
	}
}

// Restarted is for handler.Options.
func (m *Worker) Restarted(reason string) { m.restarts.WithLabelValues(reason).Inc() }

// Ready reports why the worker cannot do all its work just now.
func (m *Worker) Ready() error {
	if ready := m.ready.Load(); ready != nil {
		return (*ready)()
	}
	return errors.New("starting")
}

// Follow adds the figures of a worker that has passed its checks. Every count starts at 0, so that a first
// failure shows as an increase. otherFailure says what else keeps the process from doing all its work.
func (m *Worker) Follow(transports []string, worker *consume.Worker, otherFailure func() error) {
	m.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with := promauto.With(m)
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "msgctl_slots", Help: "How many messages the worker may handle at once.",
	}, func() float64 { return float64(worker.Slots()) })
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "msgctl_longest_running_seconds", Help: "For how long the oldest of the running handlers has run.",
	}, func() float64 { return append(worker.Running(), transport.Running{})[0].Seconds })
	for _, reason := range process.RestartReasons {
		m.restarts.WithLabelValues(reason)
	}
	for i, name := range transports {
		m.late.WithLabelValues(label(name))
		for _, outcome := range consume.Outcomes {
			m.outcomes.WithLabelValues(label(name), string(outcome))
		}
		with.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "msgctl_breaker_open", Help: "Whether the worker's breaker is open.", ConstLabels: prometheus.Labels{"transport": label(name)},
		}, func() float64 { return oneIf(worker.HasOpenBreaker(i)) })
	}
	m.ready.Store(new(func() error { return cmp.Or(worker.Ready(), otherFailure()) }))
}
