package metrics

import (
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"msgctl/internal/consume"
	"msgctl/internal/handler/process"
	"msgctl/internal/transport"
)

// Worker counts what a worker does.
type Worker struct {
	registry           *prometheus.Registry
	outcomes, restarts *prometheus.CounterVec
	handling, waiting  *prometheus.HistogramVec
	types              *byType
}

// NewWorker starts every count of the transports at 0, so that a first failure shows as an increase.
func NewWorker(transports []string) *Worker {
	m := &Worker{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	with := promauto.With(m.registry)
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
	for _, reason := range process.RestartReasons {
		m.restarts.WithLabelValues(reason)
	}
	for _, name := range transports {
		for _, outcome := range consume.Outcomes {
			m.outcomes.WithLabelValues(label(name), string(outcome))
		}
	}
	return m
}

// Observe is for consume.Options.
func (m *Worker) Observe(o consume.Observation) {
	name := label(o.Transport)
	m.types.observe(name, o)
	m.outcomes.WithLabelValues(name, string(o.Outcome)).Inc()
	if o.Took > 0 {
		m.handling.WithLabelValues(name).Observe(o.Took.Seconds())
	}
	if o.Waited > 0 {
		m.waiting.WithLabelValues(name).Observe(o.Waited.Seconds())
	}
}

// Restarted is for handler.Options.
func (m *Worker) Restarted(reason string) { m.restarts.WithLabelValues(reason).Inc() }

// Serve answers /metrics, /healthz and /readyz until the result is called.
func (m *Worker) Serve(address string, worker *consume.Worker) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: give --listen a free address, such as 127.0.0.1:9464", err)
	}
	with := promauto.With(m.registry)
	with.NewGaugeFunc(prometheus.GaugeOpts{Name: "msgctl_slots", Help: "How many messages the worker may handle at once."}, func() float64 {
		return float64(worker.Slots())
	})
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "msgctl_ready", Help: "Whether the worker runs, and reaches its transports.",
	}, func() float64 {
		return map[bool]float64{true: 1}[worker.Ready() == nil]
	})
	with.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "msgctl_longest_running_seconds", Help: "For how long the oldest of the running handlers has run.",
	}, func() float64 {
		return append(worker.Running(), transport.Running{})[0].Seconds
	})
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{}))
	// /healthz answers "ok" even during an outage, because restarting the worker would not end the outage and would cut its handlers short.
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := worker.Ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		} else {
			_, _ = fmt.Fprintln(w, "ok")
		}
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute}
	go func() { _ = server.Serve(listener) }()
	return func() { _ = server.Close() }, nil
}
