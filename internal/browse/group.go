package browse

import (
	"cmp"
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"msgctl/internal/envelope"
)

const (
	// maxGroups bounds the memory. Further errors count as otherErrors.
	maxGroups   = 1000
	otherErrors = "(other errors)"
	maxPattern  = 300
	maxCauses   = 10 // of one group
)

// variable matches what differs between two failures of one cause: a word with a digit in it, or an e-mail address.
var variable = regexp.MustCompile(`[\w.+-]+@[\w.-]*\w|[[:alnum:]]*\d[[:alnum:]]*(?:-[[:xdigit:]]+)*`)

// Group is messages of one class that failed in the same way.
type Group struct {
	Type, ErrorClass string
	// Error is the first line of their error, with a * where they differ.
	Error       string
	Count       int
	First, Last time.Time
	// Causes counts the messages by their root cause, if PHP has recorded one.
	Causes []*Cause

	values []string // of the variables
}

// Groups returns the cursor's messages by class and, if byError is set, by error. The largest comes first.
func Groups(ctx context.Context, c *Cursor, byError bool) ([]*Group, error) {
	groups := map[[3]string]*Group{}
	err := c.Each(ctx, func(entries []*Entry) error {
		for _, e := range entries {
			key := [3]string{e.Type}
			var values []string
			if byError {
				line, _, _ := strings.Cut(strings.ReplaceAll(e.Failure.Message, "\x00", ""), "\n")
				key[1], key[2] = e.Failure.Class, variable.ReplaceAllStringFunc(line[:min(len(line), maxPattern)], func(value string) string {
					values = append(values, value)
					return "\x00"
				})
			}
			if groups[key] == nil && len(groups) >= maxGroups && byError {
				key[1], key[2], values = "", otherErrors, nil
			}
			if groups[key] == nil {
				for _, texts := range [][]string{key[:], values} {
					for i := range texts {
						texts[i] = strings.Clone(texts[i]) // or it would keep its whole message in memory
					}
				}
				groups[key] = &Group{Type: key[0], ErrorClass: key[1], Error: key[2], values: values}
			}
			groups[key].add(e.Failure.At, values)
			if byError && e.Envelope != nil {
				groups[key].addCause(e.Envelope.Causes())
			}
		}
		return nil
	})
	for _, g := range groups {
		slices.SortStableFunc(g.Causes, func(a, b *Cause) int { return b.Count - a.Count })
		for _, value := range g.values {
			g.Error = strings.Replace(g.Error, "\x00", value, 1)
		}
	}
	return slices.SortedFunc(maps.Values(groups), func(a, b *Group) int {
		return cmp.Or(b.Count-a.Count, cmp.Compare(a.Type, b.Type), cmp.Compare(a.Error, b.Error))
	}), err
}

func (g *Group) add(at time.Time, values []string) {
	for i, value := range values {
		if g.values[i] != value {
			g.values[i] = "*"
		}
	}
	g.Count++
	if at.After(g.Last) {
		g.Last = at
	}
	if g.First.IsZero() || !at.IsZero() && at.Before(g.First) {
		g.First = at
	}
}

// Cause is a root cause. Its text is the first line of one of the messages that have it.
type Cause struct {
	Class string `json:"error_class"`
	Error string `json:"error"`
	Count int    `json:"count"`

	pattern string
}

func (g *Group) addCause(chain []envelope.Error) {
	if len(chain) == 0 {
		return
	}
	root := chain[len(chain)-1]
	line, _, _ := strings.Cut(root.Message, "\n")
	line = line[:min(len(line), maxPattern)]
	pattern := root.Class + " " + variable.ReplaceAllString(line, "*")
	if i := slices.IndexFunc(g.Causes, func(c *Cause) bool { return c.pattern == pattern }); i >= 0 {
		g.Causes[i].Count++
	} else if len(g.Causes) < maxCauses {
		g.Causes = append(g.Causes, &Cause{strings.Clone(root.Class), strings.Clone(line), 1, pattern})
	}
}
