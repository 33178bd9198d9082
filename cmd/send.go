package cmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"msgctl/internal/config"
	"msgctl/internal/produce"
	"msgctl/internal/transport"
)

// maxInput bounds stdin, all of which is checked before any of it is sent.
const maxInput = 256 << 20

func newSendCommand(app *app) *cobra.Command {
	var m produce.Message
	cmd := &cobra.Command{
		Use:   "send [payload]",
		Short: "Dispatch a message, or one for each line of stdin",
		Long: `Dispatch a JSON object as a message, in its transport's own encoding and through its outbox if it has one.
Without the argument, each line of stdin is a payload, and one that is not valid keeps all from being sent. It prints each message's id.`,
		Example: `  msgctl send '{"orderId": 42}' --type 'App\Message\OrderPlaced'
  msgctl send --type 'App\Message\Reindex' --transport low --delay 5m < products.jsonl`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return runSend(cmd.Context(), app, m, args) },
	}
	flags := cmd.Flags()
	flags.StringVar(&m.Type, "type", "", "the message's `class`")
	flags.StringVar(&m.Transport, "transport", "", "where to send it, in place of what routing gives")
	flags.Var((*secondsValue)(&m.Delay), "delay", "make it wait so long")
	flags.StringVar(&m.ID, "id", "", "its message id, by which an inbox knows a repeat (default a new UUID)")
	return cmd
}

func runSend(ctx context.Context, app *app, m produce.Message, args []string) error {
	switch err := app.refuseEmpty("type", "transport", "id"); {
	case err != nil:
		return err
	case m.Type == "":
		return errors.New("the message has no type: pass --type with its class")
	case m.Delay > config.MaxDelay:
		return errors.New("--delay is past the limit of 100 years: shorten it")
	case len(args) == 0 && term.IsTerminal(int(app.stdin.Fd())):
		return errors.New("there is no payload: give it as the argument, or pipe in one on each line")
	}
	if err := app.load(toWrite, nil); err != nil {
		return err
	}
	var input io.Reader = app.stdin
	if len(args) > 0 {
		input = strings.NewReader(args[0])
	}
	in := &produce.Input{Model: m, Numbered: len(args) == 0}
	var err error
	in.Text, err = readInput(ctx, input)
	if err == nil {
		err = in.Check(ctx, produce.New(app.config, app.set))
	}
	switch {
	case err != nil:
		return fmt.Errorf("%w (nothing was sent)", err)
	case in.Count == 0 && len(args) > 0:
		return errors.New(`the payload is empty: give a JSON object, such as {}`)
	case in.Count == 0:
		app.notef("Stdin is empty, so nothing was sent.")
		return nil
	}
	for _, sender := range in.Senders {
		if err := sender.CheckSend(ctx); err != nil {
			return err
		}
	}
	defer noteUnattended(ctx, app)
	for i := range in.Senders {
		// An interrupt does not cancel the write, so that the exit status says whether the messages were sent.
		if stored, err := in.SendTo(context.WithoutCancel(ctx), i); err != nil {
			return fmt.Errorf("%w (%s)", err, sentSoFar(err, stored, in.Count, i))
		}
	}
	if err := printIDs(app, in); err != nil {
		return problemf("sent %s, so do not run this again, but could not %w", messages(in.Count), err)
	}
	return nil
}

func printIDs(app *app, in *produce.Input) error {
	const pageSize = 1000
	for first := 0; first < in.Count; first += pageSize {
		var page strings.Builder
		for number := first; number < min(first+pageSize, in.Count); number++ {
			page.WriteString(in.ID(number) + "\n")
		}
		if err := app.printf("%s", page.String()); err != nil {
			return err
		}
	}
	return nil
}

// sentSoFar says what a failed write of so many messages has changed, after so many other transports have taken theirs.
func sentSoFar(err error, stored, count, transports int) string {
	text := "nothing was sent"
	if stored > 0 {
		text = fmt.Sprintf("the broker has taken some of the messages: %d of %d were sent", stored, count)
	} else if errors.Is(err, transport.ErrUnreachable) {
		text = "the messages may have been sent all the same: see msgctl stats"
	}
	if transports > 0 {
		text = fmt.Sprintf("%s of the routing had the messages by then, and to this one %s", counted(transports, "transport"), text)
	}
	return text
}

// noteUnattended ends a command that may have left delayed messages of a broker in PostgreSQL.
func noteUnattended(ctx context.Context, app *app) {
	for _, name := range app.set.Unattended(context.WithoutCancel(ctx)) {
		app.tell(fmt.Errorf("no msgctl worker consumes %q, and only one can send its delayed messages to the broker: start msgctl consume for it",
			name))
	}
}

// readInput ends with ctx, even if the input does not.
func readInput(ctx context.Context, input io.Reader) (text []byte, err error) {
	type result struct {
		text []byte
		err  error
	}
	read := make(chan result, 1)
	go func() {
		text, err := io.ReadAll(io.LimitReader(transform.NewReader(input, unicode.BOMOverride(encoding.Nop.NewDecoder())), maxInput+1))
		debug.FreeOSMemory() // reading has taken as much again
		read <- result{text, err}
	}()
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case got := <-read:
		if got.err != nil {
			return nil, fmt.Errorf("read stdin: %w", got.err)
		} else if len(got.text) > maxInput {
			return nil, fmt.Errorf("stdin is past the limit of %d MiB: send it in parts", maxInput>>20)
		}
		return got.text, nil
	}
}
