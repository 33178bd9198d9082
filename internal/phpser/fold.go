package phpser

import (
	"iter"
	"slices"
	"strings"
)

// A value takes about 100 bytes of memory, and may take 6 in a document. So once Parse has built so many values, it leaves further
// arrays and objects folded: it checks them, and keeps only their text. A document with references is never folded, as they could point anywhere.
const valueBudget = 200_000

// folded stands in for the entries of an array or an object.
type folded struct {
	text   string // from the colon before their count
	isList bool
}

// mayHaveReferences can be wrong only by saying yes. A reference follows a key, or else a brace or a value in a Serializable's payload.
func mayHaveReferences(data string) bool {
	return slices.ContainsFunc([]string{";r:", ";R:", "{r:", "{R:", "}r:", "}R:"}, func(mark string) bool { return strings.Contains(data, mark) })
}

// fold checks n entries, and gives v their text from start on.
func (p *parser) fold(v *Value, start, n, depth int) error {
	outermost, isList := p.scratch == nil, true
	if outermost {
		p.scratch = new(Value)
		defer func() { p.scratch = nil }()
	}
	for i := range n {
		e, err := p.entry(depth)
		if err != nil {
			return err
		}
		isList = isList && e.isAt(i)
	}
	err := p.skip("}")
	if outermost {
		v.folded = &folded{p.data[start:p.pos], isList}
	}
	return err
}

// entries yields the entries of v, and leaves it folded.
func (v *Value) entries() iter.Seq2[int, Entry] {
	if v.folded == nil {
		return slices.All(v.Entries)
	}
	return func(yield func(int, Entry) bool) {
		p := parser{data: v.folded.text, folds: true}
		n, _ := p.open() // Parse has checked all of it
		for i := range n {
			p.room = valueBudget
			if e, _ := p.entry(0); !yield(i, e) {
				return
			}
		}
	}
}

// unfold builds the entries of v. Those may be folded in turn.
func (v *Value) unfold() {
	p := parser{data: v.folded.text, folds: true, room: valueBudget}
	n, _ := p.open() // Parse has checked all of it
	v.Entries, v.folded = make([]Entry, n), nil
	for i := range n {
		v.Entries[i], _ = p.entry(0)
	}
}
