package cmd

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"msgctl/internal/config"
	"msgctl/internal/doctor"
)

type doctorOptions struct {
	format          string
	maxAge, timeout time.Duration
	messages        bool
}

func newDoctorCommand(app *app) *cobra.Command {
	opts := doctorOptions{maxAge: 5 * time.Minute, timeout: 2 * time.Minute}
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Look for what loses, delays or repeats messages",
		Long: `Check the settings, the tables and the brokers, and name a remedy for each problem. It changes nothing.
A problem gives exit status 2, and a check that could not be done 1. With -q, only those are printed.
With --messages, it checks instead that this release can run the messages that wait or have failed.`,
		Example: "  msgctl doctor\n  msgctl doctor --messages    # in a new release, before it goes live\n  msgctl doctor --format json",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return runDoctor(cmd.Context(), app, opts) },
	}
	cmd.Flags().Var(formatOf(&opts.format), "format", "how to print; json gives one check a line")
	cmd.Flags().Var((*secondsValue)(&opts.maxAge), "max-age", "how long a message may wait with nobody at work, and a transaction stay open")
	cmd.Flags().Var((*secondsValue)(&opts.timeout), "timeout", "give up after this long; 0 waits for ever, as --messages does")
	cmd.Flags().BoolVar(&opts.messages, "messages", false, "have the application decode each stored message, and find its handler")
	return cmd
}

func runDoctor(ctx context.Context, app *app, opts doctorOptions) (err error) {
	need := toRead
	if opts.messages {
		need = toInspect
	}
	if opts.messages && !app.flags.Changed("timeout") {
		opts.timeout = 0
	}
	if err := app.load(need, nil); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(opts.timeout, config.MaxDelay))
	defer cancel()
	var faults errorList
	problems := 0
	for r := range checks(ctx, app, opts) {
		status := "ok"
		if r.Err != nil {
			status = "unknown"
			if !slices.Contains(faults, r.Err.Error()) {
				faults = append(faults, r.Err.Error())
			}
		}
		problems += len(r.Findings)
		if len(r.Findings) > 0 {
			status = "problem"
		}
		if opts.format == jsonFormat {
			err = app.printJSON(checkJSON{r.Check, append([]doctor.Finding{}, r.Findings...), status, r.Advice}, "")
		} else if status != "ok" || !app.quiet {
			err = printCheck(app, r, status)
		}
	}
	switch {
	case len(faults) > 0:
		return faults
	case problems > 0:
		return problemf("found %s", counted(problems, "problem"))
	}
	return err
}

// checks yields each result as it comes.
func checks(ctx context.Context, app *app, opts doctorOptions) iter.Seq[doctor.Result] {
	return func(yield func(doctor.Result) bool) {
		switch {
		case !yield(examinePools(app)):
		case opts.messages:
			yield(checkMessages(ctx, app))
		default:
			doctor.Run(ctx, app.config, app.set, opts.maxAge)(yield)
		}
	}
}

// examinePools says what msgctl run would refuse.
func examinePools(app *app) doctor.Result {
	result := doctor.Result{Check: "pools"}
	plans, err := (&poolPlanner{app: app}).read()
	if err == nil {
		err = checkPools(app, plans)
	}
	if err != nil {
		result.Findings = []doctor.Finding{{Problem: err.Error(), Remedy: "Correct the pool, or msgctl run cannot start its worker."}}
	}
	return result
}

type checkJSON struct {
	Check    string           `json:"check"`
	Findings []doctor.Finding `json:"findings"`
	Status   string           `json:"status"`
	Advice   string           `json:"advice,omitempty"`
}

func printCheck(app *app, r doctor.Result, status string) error {
	const indent = "         "
	text := fmt.Sprintf("%-*s%s", len(indent), status, r.Check)
	if status != "ok" {
		text = app.red(text)
	}
	var sentences []string
	for _, f := range r.Findings {
		sentences = append(sentences, f.Problem, "Remedy: "+f.Remedy)
	}
	if r.Advice != "" {
		sentences = append(sentences, r.Advice)
	}
	for _, sentence := range sentences {
		text += "\n" + indent + strings.Join(app.wrap(printable(sentence), len(indent)), "\n"+indent)
	}
	return app.printf("%s\n", text)
}
