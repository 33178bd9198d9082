package phpser

import (
	"iter"
	"slices"
	"strings"
)

// valueBudget bounds the memory of Parse. A parsed value takes about 100 bytes, though it may take only 6 in the document.
// Once Parse has built this many values, it leaves further arrays and objects folded: it checks them, and keeps only their
// text. A document with references is never folded, because a reference could point anywhere.
const valueBudget = 200_000

// folded stands in for the entries of an array or an object.
type folded struct {
	text   string // from the colon before their count
	isList bool
}

// mayHaveReferences may report a reference that is not there, but never misses one. A
// reference follows a key or, in a Serializable's payload, a brace or another value.
func mayHaveReferences(data string) bool {
	return slices.ContainsFunc([]string{";r:", ";R:", "{r:", "{R:", "}r:", "}R:"},
		func(mark string) bool { return strings.Contains(data, mark) })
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
