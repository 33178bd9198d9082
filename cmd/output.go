package cmd

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"syscall"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"
)

var errOutput = errors.New("write the result")

// printf writes a result to stdout.
func (a *app) printf(format string, args ...any) error {
	if _, err := fmt.Fprintf(a.stdout, format, args...); err != nil {
		return fmt.Errorf("%w: %w", errOutput, err)
	}
	return nil
}

// donef says what a command has changed. If stdout does not take that, stderr gets it, and the exit
// status stays as it is: a script that saw a failure would make the change again.
func (a *app) donef(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	if err := a.printf("%s\n", text); err != nil && !errors.Is(err, syscall.EPIPE) {
		a.tell(errors.New(text))
	}
}

// tell puts on stderr what the operator must not miss, even with -q. Only the JSON log gets the attributes.
func (a *app) tell(err error, attributes ...any) {
	if a.log != nil && a.logFormat == jsonFormat {
		a.log.Error(err.Error(), attributes...)
	} else if !a.silent {
		for line := range strings.SplitSeq(errorLines(err), "\n") {
			_, _ = fmt.Fprintln(a.errOut, "msgctl:", line)
		}
	}
}

// notef tells the operator something on stderr, unless -q.
func (a *app) notef(format string, args ...any) {
	if a.logFormat == jsonFormat {
		a.log.Info(fmt.Sprintf(format, args...))
	} else if !a.quiet {
		_, _ = fmt.Fprintln(a.errOut, printable(fmt.Sprintf(format, args...)))
	}
}

// warn tells the operator of something that does not stop the command, unless -q.
func (a *app) warn(text string) {
	if a.logs {
		a.log.Warn(text)
	} else {
		a.notef("Warning: %s", text)
	}
}

// printJSON writes a value on one line, or indented as Symfony does.
func (a *app) printJSON(value any, indent string) error {
	enc := json.NewEncoder(jsonWriter{a.stdout})
	enc.SetEscapeHTML(false)
	enc.SetIndent("", indent)
	return enc.Encode(value)
}

// jsonWriter escapes the characters that a JSON encoder lets through and that a terminal would
// act on. It writes the text in pieces, because a record may be too large to copy.
type jsonWriter struct{ io.Writer }

func (w jsonWriter) Write(text []byte) (int, error) {
	out := bufio.NewWriter(w.Writer) // which keeps the first error
	for rest := text; len(rest) > 0; {
		i := indexSteering(rest)
		if i < 0 {
			_, _ = out.Write(rest)
			break
		}
		r, size := utf8.DecodeRune(rest[i:])
		_, _ = out.Write(rest[:i])
		_, _ = fmt.Fprintf(out, `\u%04x`, r)
		rest = rest[i+size:]
	}
	if err := out.Flush(); err != nil {
		return 0, fmt.Errorf("%w: %w", errOutput, err)
	}
	return len(text), nil
}

// indexSteering returns where the first character is that steers a terminal and is no line break, or -1.
func indexSteering(text []byte) int {
	for i, b := range text {
		if b >= ' ' && b <= '~' || b == '\n' || !utf8.RuneStart(b) {
			continue
		}
		if r, _ := utf8.DecodeRune(text[i:]); steers(r) {
			return i
		}
	}
	return -1
}

// printEither prints a table, or as JSON one object a line.
func (a *app) printEither(format string, t *table, objects []any) error {
	if format != jsonFormat {
		return a.printTable(t)
	}
	for _, object := range objects {
		if err := a.printJSON(object, ""); err != nil {
			return err
		}
	}
	return nil
}

// printable escapes line breaks and control characters, so that text from the database stays on one line and cannot control the terminal.
func printable(text string) string {
	var out strings.Builder
	for _, r := range strings.ToValidUTF8(text, "\uFFFD") {
		if steers(r) {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// steers reports whether a terminal would act on a character.
func steers(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// clip shortens text to so many characters.
func clip(text string, limit int) string {
	n := 0
	for i := range text {
		n++
		if n > limit {
			return text[:i] + "…"
		}
	}
	return text
}

func formatTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.DateTime)
}

// formatSpan gives the two largest units of a span of time: 45s, 3m20s, 7d.
func formatSpan(d time.Duration) string {
	const day = 24 * time.Hour
	units, names := []time.Duration{day, time.Hour, time.Minute, time.Second}, "dhms"
	for i, unit := range units[:3] {
		text, rest := fmt.Sprintf("%d%c", d/unit, names[i]), d%unit/units[i+1]
		if d >= unit && rest > 0 {
			return fmt.Sprintf("%s%d%c", text, rest, names[i+1])
		} else if d >= unit {
			return text
		}
	}
	return fmt.Sprintf("%ds", d/time.Second)
}

// formatSeconds gives a short time more exactly than formatSpan does.
func formatSeconds(seconds float64) string {
	switch {
	case seconds < 0.01:
		return fmt.Sprintf("%.1fms", 1000*seconds)
	case seconds < 1:
		return fmt.Sprintf("%.0fms", 1000*seconds)
	case seconds < 60:
		return fmt.Sprintf("%.1fs", seconds)
	}
	return formatSpan(time.Duration(seconds * float64(time.Second)))
}

// counted counts in words: "1 worker", "2 workers".
func counted[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

func messages[N int | int64](n N) string { return counted(n, "message") }

// canAsk reports why a question cannot be put, if it cannot.
func (a *app) canAsk() error {
	if a.noInteraction || !term.IsTerminal(int(a.stdin.Fd())) {
		return errors.New("there is no terminal to confirm on: pass --force, or --dry-run to see what would happen")
	}
	return nil
}

// confirm asks a question whose default answer is no.
func (a *app) confirm(ctx context.Context, question string) error {
	_, _ = fmt.Fprintf(a.stderr, "%s [y/N] ", printable(question))
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.stdin).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case word := <-answer:
		if word != "y" && word != "yes" {
			return errors.New("not confirmed, so nothing was changed")
		}
		return nil
	}
}
