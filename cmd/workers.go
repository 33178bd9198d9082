package cmd

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"msgctl/internal/fleet"
	"msgctl/internal/transport"
)

func newWorkersCommand(app *app) *cobra.Command {
	var format string
	cmd := &cobra.Command{
		Use:   "workers [transport...]",
		Short: "List the running msgctl workers",
		Long: "List the msgctl workers on every host, or those of some transports. Of Symfony's workers, " +
			"only those that msgctl has started are seen.\nWith -v, it also lists what each handler is running, and for how long.",
		Example: "  msgctl workers\n  msgctl workers -v\n  msgctl workers high --format json",
		RunE: func(cmd *cobra.Command, names []string) error {
			return runWorkers(cmd.Context(), app, format, names)
		},
	}
	cmd.Flags().Var(formatOf(&format), "format", "how to print; json gives one worker a line")
	return cmd
}

func (a *app) fleet(p purpose, names []string) (*fleet.Fleet, error) {
	if err := a.load(p, nil); err != nil {
		return nil, err
	}
	transports, err := a.config.Select(names)
	if err != nil {
		return nil, err
	}
	return fleet.Of(a.config, a.set, transports)
}

type workerJSON struct {
	processJSON
	Transports  []string            `json:"transports"`
	State       string              `json:"state"`
	Concurrency int                 `json:"concurrency"`
	Rate        float64             `json:"rate"`
	StartedAt   time.Time           `json:"started_at"`
	LastSeen    time.Time           `json:"last_seen"`
	Kind        string              `json:"kind"` // msgctl or symfony
	Directory   string              `json:"directory,omitempty"`
	Version     string              `json:"version,omitempty"`
	Running     []transport.Running `json:"running,omitempty"`
	Failure     string              `json:"failure,omitempty"`
}

type processJSON struct {
	ID   string `json:"id"`
	Host string `json:"host"`
	PID  int    `json:"pid"`
}

func runWorkers(ctx context.Context, app *app, format string, names []string) error {
	f, err := app.fleet(toRead, names)
	if err != nil {
		return err
	}
	workers, err := f.List(ctx)
	if err != nil {
		return err
	}
	t := &table{header: []string{"Host", "Transports", "State", "Directory", "Version", "PID", "Slots", "Rate", "Last seen"}, numbersFrom: 5}
	for _, w := range workers {
		kind, transports, rate := "msgctl", strings.Join(w.Transports, " "), fmt.Sprintf("%.1f/s", w.Rate)
		if w.IsSymfony() {
			kind, transports, rate = "symfony", transports+" (Symfony)", "-"
		}
		if format == jsonFormat {
			second := func(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }
			line := workerJSON{
				processJSON{w.ID, w.Host, w.PID}, w.Transports, w.State, w.Concurrency, math.Round(w.Rate*100) / 100,
				second(w.StartedAt), second(w.LastSeen), kind, w.Directory, w.Version, w.Running, w.Status.Failure,
			}
			if err := app.printJSON(line, ""); err != nil {
				return err
			}
		}
		t.add(w.Host, transports, w.State, cmp.Or(w.Directory, "-"), cmp.Or(w.Version, "-"), strconv.Itoa(w.PID), strconv.Itoa(w.Concurrency),
			rate, max(w.Silence, 0).Truncate(time.Second).String()+" ago")
	}
	switch {
	case format == jsonFormat:
		return nil
	case len(workers) == 0:
		return app.printf("No msgctl worker is running.\n")
	}
	err = app.printTable(t)
	for _, w := range workers {
		if w.State == "failing" && err == nil {
			err = app.printf("%s\n", printable(w.Failure()))
		}
	}
	if err != nil || app.verbosity == 0 {
		return err
	}
	return printRunning(app, workers)
}

func printRunning(app *app, workers []fleet.Worker) error {
	t := &table{header: []string{"Host", "Transport", "Id", "Class", "PID", "Running for"}, numbersFrom: 4}
	for _, w := range workers {
		for _, r := range w.Running {
			t.add(w.Host, r.Transport, r.ID, r.Type, strconv.Itoa(w.PID), formatSpan(r.Time()+max(w.Silence, 0)))
		}
	}
	if len(t.rows) == 0 {
		return app.printf("\nNo handler is running.\n")
	}
	return cmp.Or(app.printf("\n"), app.printTable(t))
}
