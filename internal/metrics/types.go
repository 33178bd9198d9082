package metrics

import (
	"cmp"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"msgctl/internal/consume"
)

const (
	// maxTypes bounds the series. Each further pair of a transport and a type counts as otherTypes.
	maxTypes    = 100
	otherTypes  = "(other)"
	maxTypeName = 200
)

// byType has the worker's metrics once more for each type of message.
type byType struct {
	outcomes          *prometheus.CounterVec
	handling, waiting *prometheus.HistogramVec

	mu     sync.Mutex
	labels map[[2]string]string
}

// newByType has buckets that grow by half, so that a percentile is off by less than that.
func newByType(with promauto.Factory) *byType {
	labels := []string{"transport", "type"}
	return &byType{
		labels: map[[2]string]string{},
		outcomes: with.NewCounterVec(prometheus.CounterOpts{
			Name: "msgctl_type_outcomes_total", Help: "Messages of a type by what became of them.",
		}, append(labels, "outcome")),
		handling: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "msgctl_type_handling_seconds", Help: "How long an attempt at a type took.",
			Buckets: prometheus.ExponentialBuckets(0.001, 1.5, 38),
		}, labels),
		waiting: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "msgctl_type_waiting_seconds", Help: "How long a message of a type had been available when it was claimed.",
			Buckets: prometheus.ExponentialBuckets(1, 1.5, 26),
		}, labels),
	}
}

func (m *byType) labelOf(transport, messageType string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if name, known := m.labels[[2]string{transport, messageType}]; known {
		return name
	} else if len(m.labels) >= maxTypes || len(messageType) > maxTypeName {
		return otherTypes
	}
	messageType = strings.Clone(messageType) // or it would keep its whole message in memory
	name := label(cmp.Or(messageType, "(undecodable)"))
	m.labels[[2]string{transport, messageType}] = name
	for _, outcome := range consume.Outcomes {
		m.outcomes.WithLabelValues(transport, name, string(outcome))
	}
	return name
}

func (m *byType) observe(transport string, o consume.Observation) {
	name := m.labelOf(transport, o.Type)
	m.outcomes.WithLabelValues(transport, name, string(o.Outcome)).Inc()
	if o.Took > 0 {
		m.handling.WithLabelValues(transport, name).Observe(o.Took.Seconds())
	}
	if o.Waited > 0 {
		m.waiting.WithLabelValues(transport, name).Observe(o.Waited.Seconds())
	}
}
