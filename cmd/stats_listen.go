package cmd

import (
	"context"
	"encoding/json"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"msgctl/internal/metrics"
)

// freshFor keeps any number of clients from measuring more than about once a second.
const freshFor = time.Second

// serveStats answers with the backlog until ctx ends.
func serveStats(ctx context.Context, app *app, opts statsOptions, names []string) error {
	var mu sync.Mutex
	var latest measurement
	var latestErr error
	var latestAt time.Time
	measure := func() (measurement, error) {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(latestAt) > freshFor {
			latest, latestErr = opts.measure(ctx, app, names)
			latestAt = time.Now()
		}
		return latest, latestErr
	}
	figures := prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		m, err := measure()
		if err != nil {
			return nil, err
		}
		return metrics.Backlog(m.Report).Gather()
	})
	routes := metrics.Routes(figures, func() error {
		m, err := measure()
		if err == nil && len(m.faults) > 0 {
			return m.faults
		}
		return err
	})
	asJSON := func(w http.ResponseWriter, _ *http.Request) {
		m, err := measure()
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(statsAsJSON(m.Report)) // the client may have gone
	}
	routes.HandleFunc("GET /stats", asJSON)
	routes.HandleFunc("GET /{$}", asJSON)
	stop, err := metrics.Serve(opts.listen, routes)
	if err != nil {
		return err
	}
	defer stop()
	app.notef("Serving /metrics and /stats at %s.", opts.listen)
	<-ctx.Done()
	return nil
}
