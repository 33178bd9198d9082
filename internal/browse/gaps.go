package browse

import (
	"maps"
)

// Gaps is what a filter could not do among the messages that it has looked at.
type Gaps struct {
	Unjudged int      // how many messages it could not tell about
	IDs      []string // of the first few of them

	found map[string]bool // the fields that some message had; nil before the first message
}

// Note takes the answer about one message.
func (g *Gaps) Note(e *Entry, fields []Field, answer Answer) {
	if g.found == nil {
		g.found = map[string]bool{}
	}
	if answer == CannotTell {
		g.Unjudged++
		if len(g.IDs) < maxUnjudgedIDs {
			g.IDs = append(g.IDs, e.ID)
		}
	}
	for _, f := range fields {
		if !g.found[f.Path] {
			_, g.found[f.Path] = e.field(f.Path)
		}
	}
}

const maxUnjudgedIDs = 20

// AddFields takes in which fields other messages had.
func (g *Gaps) AddFields(other *Gaps) {
	if g.found == nil {
		g.found = maps.Clone(other.found)
	}
	for path, found := range other.found {
		g.found[path] = g.found[path] || found
	}
}

// Absent returns those of the fields that none of the messages had, if there were any messages.
func (g *Gaps) Absent(fields []Field) (paths []string) {
	for _, f := range fields {
		if g.found != nil && !g.found[f.Path] {
			paths = append(paths, f.Path)
		}
	}
	return paths
}
