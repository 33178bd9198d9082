package cmd

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"msgctl/internal/config"
	"msgctl/internal/inbox"
)

type inboxOptions struct {
	transport string
	format    string
	dryRun    bool
}

func newInboxShowCommand(app *app) *cobra.Command {
	var opts inboxOptions
	cmd := &cobra.Command{
		Use:   "inbox:show [id]",
		Short: "Show the inboxes, or say whether a message was handled",
		Long: `Show the size of each inbox. With a message id or an idempotency key, say where and when it was handled,
or exit 2 if no inbox has it. Times are UTC.`,
		Example: "  msgctl inbox:show\n  msgctl inbox:show order-42 --transport orders",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			inboxes, err := opts.open(app, toRead)
			switch {
			case err != nil:
				return err
			case len(args) > 0:
				return findInInboxes(cmd.Context(), app, inboxes, args[0], opts.format)
			default:
				return showInboxes(cmd.Context(), app, inboxes, opts.format)
			}
		},
	}
	cmd.Flags().StringVar(&opts.transport, "transport", "", "only the inbox of this transport")
	cmd.Flags().Var(formatOf(&opts.format), "format", "how to print; json gives one object a line")
	return cmd
}

func newInboxPruneCommand(app *app) *cobra.Command {
	var opts inboxOptions
	cmd := &cobra.Command{
		Use:     "inbox:prune",
		Short:   "Delete the inbox entries that are past their retention",
		Long:    "Delete the inbox entries that are past their retention, a thousand at a time. Running workers do this too.",
		Example: "  msgctl inbox:prune\n  msgctl inbox:prune --transport orders --dry-run",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return runInboxPrune(cmd.Context(), app, opts) },
	}
	cmd.Flags().StringVar(&opts.transport, "transport", "", "only the inbox of this transport")
	cmd.Flags().BoolVar(&opts.dryRun, "dry-run", false, "count the entries, and delete none")
	return cmd
}

func (o inboxOptions) open(app *app, p purpose) (inboxes []*inbox.Inbox, err error) {
	if err := errors.Join(app.refuseEmpty("transport"), app.load(p, nil)); err != nil {
		return nil, err
	}
	transports, missing := app.config.Transports, "no transport has an inbox"
	if o.transport != "" {
		t, err := app.config.Transport(o.transport)
		if t == nil {
			return nil, err
		}
		transports, missing = []*config.Transport{t}, fmt.Sprintf("transport %q has no inbox", t.Name)
	}
	for _, t := range transports {
		in, err := inbox.Open(t, app.set)
		if err != nil {
			return nil, err
		} else if in != nil {
			inboxes = append(inboxes, in)
		}
	}
	if len(inboxes) == 0 {
		return nil, fmt.Errorf(`%s: set "inbox: true" in %s`, missing, config.FileName)
	}
	return inboxes, nil
}

func showInboxes(ctx context.Context, app *app, inboxes []*inbox.Inbox, format string) error {
	t := &table{header: []string{"Transport", "Entries", "Expired", "Retention", "Oldest", "Newest"}, numbersFrom: 1}
	var objects []any
	for _, in := range inboxes {
		s, err := in.Summarize(ctx)
		if err != nil {
			return err
		}
		oldest, newest := "-", "-"
		if s.Entries > 0 {
			oldest, newest = formatTime(*s.Oldest)[:16], formatTime(*s.Newest)[:16]
		}
		t.add(in.Consumer, strconv.FormatInt(s.Entries, 10), strconv.FormatInt(s.Expired, 10), formatSpan(in.Retention), oldest, newest)
		objects = append(objects, struct {
			Transport string     `json:"transport"`
			Entries   int64      `json:"entries"`
			Expired   int64      `json:"expired"`
			Retention int64      `json:"retention_seconds"`
			Oldest    *time.Time `json:"oldest"`
			Newest    *time.Time `json:"newest"`
		}{in.Consumer, s.Entries, s.Expired, int64(in.Retention.Seconds()), s.Oldest, s.Newest})
	}
	return app.printEither(format, t, objects)
}

func findInInboxes(ctx context.Context, app *app, inboxes []*inbox.Inbox, id string, format string) error {
	t := &table{header: []string{"Transport", "Handled at", "Found as"}}
	var objects []any
	for _, in := range inboxes {
		matches, err := in.Find(ctx, id)
		if err != nil {
			return err
		}
		for _, m := range matches {
			as := "message id"
			if m.Type != "" {
				as = "key of " + m.Type
			}
			t.add(in.Consumer, formatTime(m.HandledAt), as)
			objects = append(objects, struct {
				Transport string    `json:"transport"`
				HandledAt time.Time `json:"handled_at"`
				KeyOf     string    `json:"key_of,omitempty"`
			}{in.Consumer, m.HandledAt, m.Type})
		}
	}
	if len(objects) == 0 {
		return problemf("no inbox has %.200q: it has not been handled, or its entry has been pruned; a type under inbox.key is found by its key",
			id)
	}
	return app.printEither(format, t, objects)
}

func runInboxPrune(ctx context.Context, app *app, opts inboxOptions) error {
	inboxes, err := opts.open(app, toWrite)
	for _, in := range inboxes {
		var s inbox.Summary
		verb := "Pruned"
		if opts.dryRun {
			verb = "Would prune"
			s, err = in.Summarize(ctx)
		} else {
			s.Expired, err = in.Prune(ctx, 0)
		}
		if err == nil || s.Expired > 0 {
			app.donef("%s %s from the inbox of %q.", verb, counted(s.Expired, "message id"), in.Consumer)
		}
		if err != nil {
			return err
		}
	}
	return err
}
