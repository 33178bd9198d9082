package cmd

import (
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/mattn/go-runewidth"
	"github.com/olekukonko/tablewriter"
	"github.com/olekukonko/tablewriter/pkg/twwarp"
	"github.com/olekukonko/tablewriter/tw"
	"golang.org/x/term"
)

// table is text in columns. If numbersFrom is not 0, the columns from that index on are aligned right and are never cut.
type table struct {
	header      []string
	rows        [][]string
	numbersFrom int
	alarming    []int // the rows to print in red
}

func (t *table) add(cells ...string) {
	for i, cell := range cells {
		cells[i] = printable(cell)
	}
	t.rows = append(t.rows, cells)
}

const columnGap = "  "

// terminalWidth returns 0 for a pipe or a file.
func terminalWidth(f *os.File) int {
	width, _, _ := term.GetSize(int(f.Fd()))
	return width
}

// wrap breaks text into lines that fit the terminal after an indent.
func (a *app) wrap(text string, indent int) []string {
	if width := terminalWidth(a.stdout); width > 2*indent {
		lines, _ := twwarp.WrapString(text, width-indent)
		return lines
	}
	return []string{text}
}

// red colours text for a terminal, unless the user has asked for none.
func (a *app) red(text string) string {
	if a.noANSI || os.Getenv("NO_COLOR") != "" || os.Getenv("TERM") == "dumb" || !term.IsTerminal(int(a.stdout.Fd())) {
		return text
	}
	return "\x1b[31m" + text + "\x1b[0m"
}

// fit cuts the widest columns of text until the table is no wider than limit, or all are as narrow as a date.
func (t *table) fit(limit int) {
	narrowest := len(time.DateTime)
	if t.numbersFrom == 1 {
		narrowest = len(t.header[0])
	}
	widths := make([]int, len(t.header))
	for _, row := range append([][]string{t.header}, t.rows...) {
		for i, cell := range row {
			widths[i] = max(widths[i], runewidth.StringWidth(cell))
		}
	}
	excess := len(columnGap)*(len(widths)-1) - limit
	for _, width := range widths {
		excess += width
	}
	if t.numbersFrom > 0 {
		widths = widths[:t.numbersFrom]
	}
	for ; excess > 0 && slices.Max(widths) > narrowest; excess-- {
		widths[slices.Index(widths, slices.Max(widths))]--
	}
	for _, row := range t.rows {
		for i, width := range widths {
			switch over := runewidth.StringWidth(row[i]) - width; {
			case over <= 0:
			case t.header[i] == "Class": // the end of a class name says most
				row[i] = runewidth.TruncateLeft(row[i], over+1, "…")
			case t.header[i] == "Transport": // names differ at either end
				row[i] = runewidth.Truncate(row[i], width/2, "") + runewidth.TruncateLeft(row[i], over+1+width/2, "…")
			default:
				row[i] = runewidth.Truncate(row[i], width, "…")
			}
		}
	}
}

func (a *app) renderTable(t *table) (string, error) {
	if width := terminalWidth(a.stdout); width > 0 {
		t.fit(width)
	}
	alignment := make(tw.Alignment, len(t.header))
	for i := range alignment {
		alignment[i] = tw.AlignLeft
		if t.numbersFrom > 0 && i >= t.numbersFrom {
			alignment[i] = tw.AlignRight
		}
	}
	var out strings.Builder
	writer := tablewriter.NewTable(&out,
		tablewriter.WithRendition(tw.Rendition{
			Borders:  tw.BorderNone,
			Settings: tw.Settings{Separators: tw.SeparatorsNone, Lines: tw.LinesNone},
		}),
		tablewriter.WithPadding(tw.Padding{Right: columnGap, Overwrite: true}),
		tablewriter.WithAlignment(alignment),
		tablewriter.WithHeaderAutoFormat(tw.Off),
		tablewriter.WithHeaderAutoWrap(tw.WrapNone),
		tablewriter.WithRowAutoWrap(tw.WrapNone))
	writer.Header(t.header)
	err := errors.Join(writer.Bulk(t.rows), writer.Render())
	lines := strings.Split(out.String(), "\n")
	for i, line := range lines {
		lines[i] = strings.TrimRight(line, " ")
		if slices.Contains(t.alarming, i-1) {
			lines[i] = a.red(lines[i])
		}
	}
	return strings.Join(lines, "\n"), err
}

func (a *app) printTable(t *table) error {
	text, err := a.renderTable(t)
	if err != nil {
		return err
	}
	return a.printf("%s", text)
}
