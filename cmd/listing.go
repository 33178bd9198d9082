package cmd

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"msgctl/internal/browse"
	"msgctl/internal/config"
	"msgctl/internal/failed"
)

const undecodableType = "(undecodable)"

// listOptions are the flags of show and failed:show.
type listOptions struct {
	selectOptions
	max   int
	stats bool
	by    string
}

func (o *listOptions) addListFlags(flags *pflag.FlagSet, statsUsage string) {
	o.max = 50
	flags.Var(count(&o.max), "max", "list at most so many, unless --all or --limit is given")
	flags.BoolVar(&o.stats, "stats", false, statsUsage)
	flags.StringVar(&o.by, "by", "class", "what --stats counts by: class or key")
}

func (o listOptions) list(ctx context.Context, app *app, t *config.Transport) error {
	switch {
	case o.by != "class" && o.by != "key" || app.flags.Changed("by") && !o.stats:
		return errors.New("--by takes class or key, and goes with --stats")
	case o.by == "key" && t.Key == nil && !t.Ordered && !app.config.TakesFailures(t.Name):
		return fmt.Errorf("transport %q has no key: set one in %s", t.Name, config.FileName)
	}
	byID := len(o.filter.IDs) > 0
	if o.filter.Limit == 0 && (app.flags.Changed("max") || !o.all && !o.stats && !byID) {
		o.filter.Limit = o.max
	}
	selection, err := browse.Select(ctx, app.config, app.set, t, o.filter)
	if err != nil {
		return err
	}
	cursor := selection.Cursor()
	switch {
	case o.by == "key":
		err = listKeys(ctx, app, cursor, o.format)
	case o.stats:
		err = listGroups(ctx, app, cursor, o.format)
	case o.format == jsonFormat || byID:
		err = cursor.Each(ctx, func(entries []*browse.Entry) (err error) {
			err = cursor.Explain(ctx, entries)
			for i := 0; i < len(entries) && err == nil; i++ {
				if o.format == jsonFormat {
					err = app.printJSON(entries[i].Record(), "")
				} else {
					err = showEntry(app, entries[i])
				}
			}
			return err
		})
	default:
		err = listEntries(ctx, app, cursor)
	}
	if err != nil {
		return err
	} else if missing := cursor.Missing(); len(missing) > 0 {
		return notFound(cursor, missing)
	}
	noteAbsent(app, cursor)
	return cmp.Or(o.explainCount(app, cursor), leftOver(cursor, &failed.Report{}))
}

// explainCount says why a listing is empty, or that it is not complete.
func (o listOptions) explainCount(app *app, cursor *browse.Cursor) error {
	switch {
	case cursor.Count() == 0 && len(cursor.Similar) > 0:
		app.notef("No message has exactly that class: %s", suggestClass(cursor))
		if o.format != jsonFormat {
			return app.printf("No message matches the filter.\n")
		}
	case cursor.Count() == 0 && o.format != jsonFormat && o.filter.Narrows():
		return app.printf("No message matches the filter.\n")
	case cursor.Count() == 0 && o.format != jsonFormat && cursor.HasFailures():
		return app.printf("No failed messages were found.\n")
	case cursor.Count() == 0 && o.format != jsonFormat:
		return app.printf("No pending messages were found.\n")
	case cursor.Count() == o.filter.Limit && !app.flags.Changed("limit") && cursor.Count() > 0:
		app.notef("Showing the first %d. Pass --all, or a higher --max, for more.", cursor.Count())
	}
	return nil
}

func newListing(app *app, t *config.Transport) *table {
	if app.config.TakesFailures(t.Name) {
		return &table{header: []string{"Id", "Class", "Failed at", "Error"}}
	}
	return &table{header: []string{"Id", "Class", "State", "Attempt"}, numbersFrom: 3}
}

func addEntries(t *table, entries []*browse.Entry) {
	for _, e := range entries {
		class := clip(cmp.Or(e.Type, undecodableType), 100)
		switch {
		case !e.Pending:
			t.add(e.ID, class, formatTime(e.Failure.At), clip(e.Failure.Message, 120))
		case e.Envelope == nil:
			t.add(e.ID, class, stateOf(e), "?")
		default:
			t.add(e.ID, class, stateOf(e), strconv.Itoa(e.Envelope.RetryCount()+1))
		}
	}
}

var waitTexts = map[browse.Wait]string{
	browse.ForPause:  "the end of its transport's pause: see msgctl stats, and msgctl resume",
	browse.ForDelay:  "the end of its delay: run it sooner with msgctl edit {message} --due now",
	browse.ForRetry:  "its next retry: run it sooner with msgctl edit {message} --due now",
	browse.ForOutage: "the end of an outage of something that its handler needs",
	browse.ForKey:    "an earlier message of its key",
	browse.ForLimit:  "room under a limit",
	browse.ForWorker: "a worker: no msgctl worker consumes its transport",
	browse.ForTurn:   "its turn",
}

func stateOf(e *browse.Entry) string {
	switch p := e.Postponement(); {
	case e.Running != nil:
		return fmt.Sprintf("in flight for %s on %s (pid %d)", formatSpan(e.Running.Time()), e.Running.Host, e.Running.PID)
	case e.Claimed:
		if _, _, claimed := e.Times(); !claimed.IsZero() {
			return "in flight, claimed " + formatSpan(max(time.Since(claimed), 0)) + " ago"
		}
		return "in flight"
	case e.WaitsFor != "":
		return "waiting for " + e.WaitsFor
	case !p.First.IsZero():
		return "postponed since " + formatTime(p.First) + ": " + clip(p.Reason, 120)
	case e.Waited < 0:
		return "due in " + formatSpan(-e.Waited+time.Second)
	default:
		return "ready for " + formatSpan(e.Waited)
	}
}

func listEntries(ctx context.Context, app *app, cursor *browse.Cursor) error {
	total, err := cursor.Total(ctx)
	if err != nil {
		return err
	}
	verb, place := "are", printable(strconv.Quote(cursor.Transport.Name))
	if total == 1 {
		verb = "is"
	}
	if app.config.TakesFailures(cursor.Transport.Name) {
		place = "the failure transport"
	}
	if err := app.printf("There %s %s pending in %s.\n", verb, messages(total), place); err != nil {
		return err
	}
	// A long listing is printed in parts, so that memory stays flat.
	const partSize = 1000
	t := newListing(app, cursor.Transport)
	err = cursor.Each(ctx, func(entries []*browse.Entry) (err error) {
		if err := cursor.Explain(ctx, entries); err != nil {
			return err
		}
		addEntries(t, entries)
		if len(t.rows) >= partSize {
			err, t = app.printTable(t), newListing(app, cursor.Transport)
		}
		return err
	})
	if err != nil || len(t.rows) == 0 {
		return err
	}
	return app.printTable(t)
}

func listGroups(ctx context.Context, app *app, cursor *browse.Cursor, format string) error {
	byError := app.config.TakesFailures(cursor.Transport.Name)
	groups, err := browse.Groups(ctx, cursor, byError)
	if err != nil || len(groups) == 0 {
		return err
	}
	t := &table{header: []string{"Class", "Count"}, numbersFrom: 1}
	if byError {
		t = &table{header: []string{"Class", "Error", "Count", "Latest"}, numbersFrom: 2}
	}
	var objects []any
	for _, g := range groups {
		class, object := clip(cmp.Or(g.Type, undecodableType), 100), map[string]any{"type": g.Type, "count": g.Count}
		objects = append(objects, object)
		if !byError {
			t.add(class, strconv.Itoa(g.Count))
			continue
		}
		latest := "-"
		object["error_class"], object["error"] = g.ErrorClass, g.Error
		if !g.Last.IsZero() {
			object["first_failed_at"], object["last_failed_at"] = g.First.UTC().Format(time.RFC3339), g.Last.UTC().Format(time.RFC3339)
			latest = formatSpan(max(time.Since(g.Last), 0)) + " ago"
		}
		t.add(class, g.Error, strconv.Itoa(g.Count), latest)
		for _, cause := range g.Causes {
			t.add("", "  caused by: "+cause.Error, strconv.Itoa(cause.Count), "")
			object["causes"] = g.Causes
		}
	}
	return app.printEither(format, t, objects)
}

func listKeys(ctx context.Context, app *app, cursor *browse.Cursor, format string) error {
	counts, err := browse.CountKeys(ctx, cursor)
	if err != nil || len(counts) == 0 {
		return err
	}
	t, objects := &table{header: []string{"Key", "Count"}, numbersFrom: 1}, make([]any, len(counts))
	for i, c := range counts {
		key := cmp.Or(c.Key, "(no key)")
		if c.Other {
			key = "(other keys)"
		}
		t.add(key, strconv.Itoa(c.Count))
		objects[i] = c
	}
	return app.printEither(format, t, objects)
}

func showEntry(app *app, e *browse.Entry) error {
	const maxShown = 4000
	var out strings.Builder
	field := func(label, value string) {
		for line := range strings.Lines(value) {
			fmt.Fprintf(&out, "%-12s %s\n", label, printable(strings.TrimRight(line, "\r\n")))
			label = ""
		}
	}
	field("Class", cmp.Or(e.Type, undecodableType))
	field("Id", e.ID)
	field("message_id", e.MessageID)
	if e.Pending {
		field("State", stateOf(e))
	}
	field("Waiting for", strings.ReplaceAll(waitTexts[e.WaitingFor], "{message}", e.Transport+" "+e.ID))
	field("Key", e.Key())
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
	for _, earlier := range e.Envelope.Errors()[:max(len(e.Envelope.Errors())-1, 0)] {
		line, _, _ := strings.Cut(earlier.Message, "\n")
		history = append(history, "earlier error: "+clip(line, 200))
	}
	field("History", strings.Join(history, "\n"))
	payload := e.Record().Payload
	if indented := new(bytes.Buffer); len(payload) <= maxShown && json.Indent(indented, payload, "", "  ") == nil {
		field("Payload", indented.String())
	} else if len(payload) > 0 {
		field("Payload", clip(string(payload), maxShown)+"\n(--format json prints all of it)")
	}
	field("Trace", clip(e.Envelope.Trace(), 10*maxShown))
	return app.printf("%s\n", out.String())
}
