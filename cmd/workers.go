package cmd

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"msgctl/internal/fleet"
)

func newWorkersCommand(app *app) *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use:     "workers [transport...]",
		Short:   "List the running msgctl workers",
		Long:    "List the msgctl workers on every host, or those of some transports. Symfony's workers are not seen.",
		Example: "  msgctl workers\n  msgctl workers high --format json",
		RunE: func(cmd *cobra.Command, names []string) error {
			return runWorkers(cmd.Context(), app, format, names)
		},
	}
	cmd.Flags().Var(formatOf(&format), "format", "how to print; json gives one worker a line")
	return cmd
}

func (a *app) fleet(names []string) (*fleet.Fleet, error) {
	if err := a.load(nil); err != nil {
		return nil, err
	}
	transports, err := a.config.Select(names)
	if err != nil {
		return nil, err
	}
	return fleet.Of(a.config, a.set, transports)
}

type workerJSON struct {
	ID          string    `json:"id"`
	Host        string    `json:"host"`
	PID         int       `json:"pid"`
	Transports  []string  `json:"transports"`
	State       string    `json:"state"`
	Concurrency int       `json:"concurrency"`
	Rate        float64   `json:"rate"`
	StartedAt   time.Time `json:"started_at"`
	LastSeen    time.Time `json:"last_seen"`
}

func runWorkers(ctx context.Context, app *app, format string, names []string) error {
	f, err := app.fleet(names)
	if err != nil {
		return err
	}
	workers, err := f.List(ctx)
	if err != nil {
		return err
	}
	t := &table{header: []string{"Host", "Transports", "State", "PID", "Slots", "Rate", "Last seen"}, numbersFrom: 3}
	for _, w := range workers {
		if format == jsonFormat {
			second := func(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }
			line := workerJSON{w.ID, w.Host, w.PID, w.Transports, w.State, w.Concurrency, math.Round(w.Rate*100) / 100, second(w.StartedAt), second(w.LastSeen)}
			if err := app.printJSON(line, ""); err != nil {
				return err
			}
		}
		t.add(w.Host, strings.Join(w.Transports, " "), w.State, strconv.Itoa(w.PID), strconv.Itoa(w.Concurrency),
			fmt.Sprintf("%.1f/s", w.Rate), max(w.Silence, 0).Truncate(time.Second).String()+" ago")
	}
	switch {
	case format == jsonFormat:
		return nil
	case len(workers) == 0:
		return app.printf("No msgctl worker is running.\n")
	}
	return app.printTable(t)
}
