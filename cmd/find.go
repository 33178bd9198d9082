package cmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"msgctl/internal/browse"
	"msgctl/internal/transport"
)

func newFindCommand(app *app) *cobra.Command {
	var format string
	query := browse.Query{Limit: 200}
	cmd := &cobra.Command{
		Use:   "find FIELD=VALUE... | MESSAGE_ID",
		Short: "Show what has happened to a message",
		Long: `Show one timeline of the messages that have some payload fields, or of one message id, across all transports.
It has their past attempts, where history is on, and then where they are now. Times are UTC. The exit status is 2 if nothing is found.`,
		Example: "  msgctl find orderId=4711\n  msgctl find tenant=acme status=paid --since 2h --format json",
		RunE: func(cmd *cobra.Command, args []string) error {
			var fields fieldsValue
			if len(args) == 1 && args[0] != "" && !strings.Contains(args[0], "=") {
				query.MessageID, args = args[0], nil
			} else if len(args) == 0 && query.MessageID == "" {
				return errors.New("there is nothing to look for: give FIELD=VALUE, such as orderId=4711, or a message id")
			}
			for _, arg := range args {
				if err := cmp.Or(fields.Set(arg), fields.refuseEmpty()); err != nil {
					return fmt.Errorf("%q: %w", arg, err)
				}
			}
			query.Fields = fields
			return runFind(cmd.Context(), app, query, format)
		},
	}
	cmd.Flags().Var((*timeValue)(&query.Since), "since", `leave out the attempts before this time, such as 2h or "2026-05-01 08:00"`)
	cmd.Flags().Var(countValue{&query.Limit, 100_000}, "limit", "show at most so many attempts, and so many stored messages")
	cmd.Flags().Var(formatOf(&format), "format", "how to print; json gives one record a line")
	return cmd
}

// attemptJSON is an entry of the history.
type attemptJSON struct {
	State      string            `json:"state"`
	Outcome    string            `json:"outcome"`
	FinishedAt time.Time         `json:"finished_at"`
	MessageID  string            `json:"message_id"`
	Transport  string            `json:"transport"`
	Type       string            `json:"type"`
	Attempt    int               `json:"attempt"`
	Worker     string            `json:"worker"`
	Waited     float64           `json:"waited_seconds,omitempty"`
	Took       float64           `json:"took_seconds"`
	Target     string            `json:"target,omitempty"`
	ErrorClass string            `json:"error_class,omitempty"`
	Error      string            `json:"error,omitempty"`
	TraceID    string            `json:"trace_id,omitempty"`
	Fields     map[string]string `json:"fields,omitempty"`
}

// describeAttempt returns an entry's state, and what happened in words.
func describeAttempt(e transport.HistoryEntry) (state, text string) {
	line, _, _ := strings.Cut(e.Error, "\n")
	switch e.Outcome {
	case transport.HandledOutcome:
		return "handled", fmt.Sprintf("handled in %s by %s", formatSeconds(e.Took.Seconds()), e.Worker)
	case transport.ForwardedOutcome:
		return "handled", "forwarded to " + e.Target
	case transport.DuplicateOutcome:
		return "handled", "skipped as a duplicate"
	case "retried":
		return "failed", fmt.Sprintf("attempt %d failed: %s", e.Attempt, clip(line, 120))
	default:
		return "failed", fmt.Sprintf("attempt %d failed for good: %s", e.Attempt, clip(line, 120))
	}
}

func runFind(ctx context.Context, app *app, query browse.Query, format string) error {
	if err := app.load(toRead, nil); err != nil {
		return err
	}
	scope, err := browse.NewScope(ctx, app.config, app.set, nil)
	if err != nil {
		return err
	}
	found := scope.Find(ctx, query)
	t, objects := &table{header: []string{"Time", "Transport", "Class", "Message id", "What happened"}}, []any{}
	for _, e := range found.Past {
		state, text := describeAttempt(e)
		t.add(formatTime(e.FinishedAt), e.Transport, clip(cmp.Or(e.Type, undecodableType), 100), e.MessageID, text)
		objects = append(objects, attemptJSON{
			state, e.Outcome, e.FinishedAt.UTC(), e.MessageID, e.Transport, e.Type, e.Attempt, e.Worker,
			e.Waited.Seconds(), e.Took.Seconds(), e.Target, e.ErrorClass, e.Error, e.TraceID, e.Fields,
		})
	}
	for _, e := range found.Stored {
		text := stateOf(e)
		line, _, _ := strings.Cut(e.Failure.Message, "\n")
		if e.State() == "failed" {
			text = "failed: " + clip(line, 120)
		}
		t.add("now", e.Transport, clip(cmp.Or(e.Type, undecodableType), 100), clip(e.MessageID, 100), fmt.Sprintf("id %s, %s", e.ID, text))
		objects = append(objects, e.Record())
	}
	if len(objects) > 0 {
		err = app.printEither(format, t, objects)
	}
	noteGaps(app, scope, query, found)
	var causes errorList
	if absent := found.Absent(query.Fields); len(objects) == 0 && len(absent) > 0 {
		causes = append(causes, "no message was found, and no stored message has the field "+strings.Join(absent, " or "))
	} else if len(objects) == 0 {
		causes = append(causes, "no message was found")
	}
	for _, name := range slices.Sorted(maps.Keys(found.Gaps)) {
		if gaps := found.Gaps[name]; gaps.Unjudged > 0 {
			causes = append(causes, unjudgedText(name, gaps))
		}
	}
	switch {
	case len(scope.Faults) > 0:
		return cmp.Or(ctx.Err(), error(errorList(scope.Faults)))
	case len(causes) > 0:
		return problem{causes}
	}
	return err
}

// noteGaps says where a search could not look.
func noteGaps(app *app, scope *browse.Scope, query browse.Query, found browse.Timeline) {
	if found.Cut {
		app.notef("There is more. Pass a higher --limit, or narrow the search.")
	}
	if names := scope.Unreadable(); len(names) > 0 {
		app.notef("Messages that still wait in a broker cannot be searched: %s.", strings.Join(names, ", "))
	}
	if !app.config.HasHistory() {
		app.notef("History is off, so a message that was handled cannot be found. Set history in msgctl.yaml.")
		return
	}
	for _, f := range query.Fields {
		if !scope.Keeps(f.Path) {
			app.notef("History does not keep %s, so a message that was handled cannot be found by it. Add it to history.fields.", f.Path)
		}
	}
}
