package main

import (
	"fmt"
	"slices"
	"strings"
)

// side is one contender. Its function returns one measurement.
type side struct {
	name    string
	measure func() float64
}

// figure is the measurements of a side, lowest first.
type figure struct {
	name   string
	values []float64
}

func (f figure) median() float64 { return f.values[len(f.values)/2] }

// multiSide is a contender of which one run gives several measurements.
type multiSide struct {
	name    string
	measure func() []float64
}

func (b *bench) compare(title, unit string, sides ...side) []figure {
	var all []multiSide
	for _, s := range sides {
		all = append(all, multiSide{s.name, func() []float64 { return []float64{s.measure()} }})
	}
	return b.compareAll(title, []string{unit}, all...)[0]
}

// compareAll returns the sides' figures for each unit. The sides take turns, so that a slow spell of the machine strikes all of them.
func (b *bench) compareAll(title string, units []string, sides ...multiSide) [][]figure {
	figures := make([][]figure, len(units))
	for unit := range figures {
		figures[unit] = make([]figure, len(sides))
	}
	for range b.rounds {
		for i, s := range sides {
			for unit, value := range s.measure() {
				figures[unit][i] = figure{s.name, append(figures[unit][i].values, value)}
			}
		}
	}
	for i, unit := range units {
		fmt.Printf("\n%s, in %s\n", title, unit)
		for _, f := range figures[i] {
			slices.Sort(f.values)
			digits := 0
			if f.median() < 100 {
				digits = 2
			}
			fmt.Printf("  %-44s %8.*f  (%.*f to %.*f)\n", f.name, digits, f.median(), digits, f.values[0], digits, f.values[len(f.values)-1])
		}
	}
	return figures
}

// report prints a result that has no target.
func (b *bench) report(name string, got float64) { fmt.Printf("  => %-41s %8.2f\n", name, got) }

// target prints a result beside what it must be and what is aimed at. If the aim is the lower, less is better.
func (b *bench) target(name string, got, least, aim float64) {
	sign, verdict := 1.0, "MISSED"
	if aim < least {
		sign = -1
	}
	switch {
	case sign*got >= sign*aim:
		verdict = "aim met"
	case sign*got >= sign*least:
		verdict = "met"
	default:
		b.missed++
	}
	fmt.Printf("  => %-41s %8.2f  (must %v, aim %.3g: %s)\n", name, got, least, aim, verdict)
}

// beyondReach prints a result beside an aim that a profile has shown to be out of reach, or within the noise of what can be reached.
// It does not count in the verdict.
func (b *bench) beyondReach(name string, got, aim float64) {
	verdict := "not met, as docs/performance.md explains"
	if got >= aim {
		verdict = "met in this run"
	}
	fmt.Printf("  => %-41s %8.2f  (aim %.3g: %s)\n", name, got, aim, verdict)
}

func ratio(a, b figure) float64 { return a.median() / b.median() }

type panel struct {
	title   string
	figures []figure
}

func (b *bench) draw(title string, figures ...figure) {
	b.panels = append(b.panels, panel{title, figures})
}

// chart draws the panels as bars. Each has a scale of its own.
func (b *bench) chart() string {
	const left, width, step = 270, 370, 20
	y := 10
	var out strings.Builder
	for _, p := range b.panels {
		top := 0.0
		for _, f := range p.figures {
			top = max(top, f.median())
		}
		y += step + 8
		fmt.Fprintf(&out, "<text x='10' y='%d' font-weight='bold'>%s</text>\n", y-6, p.title)
		for _, f := range p.figures {
			length, colour := max(1, int(width*f.median()/top)), "#999"
			if strings.HasPrefix(f.name, "msgctl") {
				colour = "#1a6fb5"
			}
			fmt.Fprintf(&out, "<text x='20' y='%d'>%s</text><rect x='%d' y='%d' "+
				"width='%d' height='14' fill='%s'/><text x='%d' y='%d'>%.0f/s</text>\n",
				y+12, f.name, left, y, length, colour, left+length+6, y+12, f.median())
			y += step
		}
	}
	return fmt.Sprintf("<svg xmlns='http://www.w3.org/2000/svg' width='720' height='%d' font-family='sans-serif' "+
		"font-size='13'>\n<rect width='100%%' height='100%%' fill='white'/>\n%s</svg>\n", y+10, out.String())
}
