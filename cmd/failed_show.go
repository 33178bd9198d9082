package cmd

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"msgctl/internal/failed"
)

const undecodableType = "(undecodable)"

type failedShowOptions struct {
	selectOptions
	max   int
	stats bool
}

func newFailedShowCommand(app *app) *cobra.Command {
	opts := failedShowOptions{max: 50}
	cmd := &cobra.Command{
		Use:     "failed:show [id...]",
		Short:   "List failed messages, or show some in full",
		Long:    "List failed messages, delayed and undecodable ones included, or show some in full. Times are UTC.",
		Example: "  msgctl failed:show --error-filter timeout\n  msgctl failed:show 42\n  msgctl failed:show --all --format json",
		RunE: func(cmd *cobra.Command, ids []string) error {
			return runFailedShow(cmd.Context(), app, opts, ids)
		},
	}
	opts.addFlags(cmd.Flags())
	cmd.Flags().Var(count(&opts.max), "max", "list at most so many, unless --all or --limit is given")
	cmd.Flags().BoolVar(&opts.stats, "stats", false, "count the messages of each class")
	cmd.Flags().Bool("dry-run", false, "accepted as by the other failed:* commands; this one never changes anything")
	return cmd
}

func runFailedShow(ctx context.Context, app *app, opts failedShowOptions, ids []string) error {
	t, err := opts.resolve(app, ids, nil)
	if err != nil {
		return err
	}
	if opts.filter.Limit == 0 && (app.flags.Changed("max") || !opts.all && !opts.stats && len(ids) == 0) {
		opts.filter.Limit = opts.max
	}
	selection, err := failed.Select(ctx, app.config, app.set, t, opts.filter)
	if err != nil {
		return err
	}
	cursor := selection.Cursor()
	switch {
	case opts.stats:
		err = showFailedStats(ctx, app, cursor, opts.format)
	case opts.format == jsonFormat || len(ids) > 0:
		err = cursor.Each(ctx, func(entries []*failed.Entry) (err error) {
			for _, e := range entries {
				if opts.format == jsonFormat {
					err = app.printJSON(e.Record(), "")
				} else {
					err = showFailedEntry(app, e)
				}
				if err != nil {
					break
				}
			}
			return err
		})
	default:
		err = listFailed(ctx, app, cursor)
	}
	if missing := cursor.Missing(); err == nil && len(missing) > 0 {
		return notFound(cursor, missing)
	}
	if err == nil && cursor.Count() == opts.filter.Limit && !app.flags.Changed("limit") && cursor.Count() > 0 {
		app.notef("Showing the first %d. Pass --all, or a higher --max, for more.", cursor.Count())
	}
	return err
}

func newFailedTable() *table { return &table{header: []string{"Id", "Class", "Failed at", "Error"}} }

func addFailedRows(t *table, entries []*failed.Entry) {
	for _, e := range entries {
		t.add(e.ID, clip(cmp.Or(e.Type, undecodableType), 100), formatTime(e.Failure.At), clip(e.Failure.Message, 120))
	}
}

func listFailed(ctx context.Context, app *app, cursor *failed.Cursor) error {
	total, err := cursor.Total(ctx)
	if err != nil {
		return err
	}
	verb := "are"
	if total == 1 {
		verb = "is"
	}
	if err := app.printf("There %s %s pending in the failure transport.\n", verb, messages(total)); err != nil {
		return err
	}
	// A long listing is printed in parts, so that memory stays flat.
	const partSize = 1000
	t := newFailedTable()
	err = cursor.Each(ctx, func(entries []*failed.Entry) (err error) {
		if addFailedRows(t, entries); len(t.rows) >= partSize {
			err, t = app.printTable(t), newFailedTable()
		}
		return err
	})
	switch {
	case err != nil:
		return err
	case cursor.Count() == 0:
		return app.printf("No failed messages were found.\n")
	case len(t.rows) > 0:
		return app.printTable(t)
	}
	return nil
}

func showFailedStats(ctx context.Context, app *app, cursor *failed.Cursor, format formatValue) error {
	counts := map[string]int{}
	err := cursor.Each(ctx, func(entries []*failed.Entry) error {
		for _, e := range entries {
			counts[strings.Clone(e.Type)]++ // or the key would keep its whole message in memory
		}
		return nil
	})
	if err != nil {
		return err
	}
	t := &table{header: []string{"Class", "Count"}, numbersFrom: 1}
	for _, class := range slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) }) {
		t.add(cmp.Or(class, undecodableType), strconv.Itoa(counts[class]))
		if format == jsonFormat {
			if err := app.printJSON(map[string]any{"type": class, "count": counts[class]}, ""); err != nil {
				return err
			}
		}
	}
	switch {
	case format == jsonFormat:
		return nil
	case len(counts) == 0:
		return app.printf("No failed messages were found.\n")
	}
	return app.printTable(t)
}

func showFailedEntry(app *app, e *failed.Entry) error {
	const maxShown = 4000
	var out strings.Builder
	field := func(label, value string) {
		for line := range strings.Lines(value) {
			fmt.Fprintf(&out, "%-12s %s\n", label, printable(strings.TrimRight(line, "\r\n")))
			label = ""
		}
	}
	field("Class", cmp.Or(e.Type, undecodableType))
	field("Message Id", e.ID)
	field("message_id", e.MessageID)
	field("Failed at", formatTime(e.Failure.At))
	field("Error", e.Failure.Message)
	field("Error Code", e.Failure.Code)
	field("Error Class", e.Failure.Class)
	field("Transport", e.Failure.Transport)
	field("Kept in", e.Transport)
	if e.Envelope == nil {
		field("Body", clip(e.Body, maxShown))
		return app.printf("%s\n", out.String())
	}
	var history []string
	for _, at := range e.Envelope.Redeliveries() {
		history = append(history, "failed at "+formatTime(at))
	}
	field("History", strings.Join(history, "\n"))
	payload := e.Record().Payload
	if indented := new(bytes.Buffer); len(payload) <= maxShown && json.Indent(indented, payload, "", "  ") == nil {
		field("Payload", indented.String())
	} else if len(payload) > 0 {
		field("Payload", clip(string(payload), maxShown)+"\n(--format json prints all of it)")
	}
	return app.printf("%s\n", out.String())
}
