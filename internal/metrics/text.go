package metrics

import (
	"maps"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Text returns figures in the text format.
func Text(figures prometheus.Gatherer) (string, error) {
	families, err := figures.Gather()
	var out strings.Builder
	for _, family := range families {
		_, _ = expfmt.MetricFamilyToText(&out, family) // a Builder takes everything
	}
	return out.String(), err
}

// OfPool returns the figures in a worker's Text, each with its pool as a label.
func OfPool(pool, text string) prometheus.Gatherer {
	return prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		parser := expfmt.NewTextParser(model.UTF8Validation)
		families, err := parser.TextToMetricFamilies(strings.NewReader(text))
		for _, family := range families {
			for _, metric := range family.Metric {
				metric.Label = append(metric.Label, &dto.LabelPair{Name: new("pool"), Value: new(label(pool))})
			}
		}
		return slices.Collect(maps.Values(families)), err
	})
}
