package phpser

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var (
	floatLiteral = regexp.MustCompile(`^(NAN|-?INF|[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)$`)
	// wrappedReference finds a back-reference inside a serialized array or object.
	wrappedReference = regexp.MustCompile(`(?s):\d+:\{.*;[rR]:\d+;`)
)

// Parse reads one document. Its errors give an offset and never quote the data.
func Parse(data string) (*Value, error) { return parse(data, valueBudget) }

func parse(data string, budget int) (*Value, error) {
	// Each key and each value ends in one of these two bytes, so this is the number of values unless a string has such a byte.
	start := data[:min(len(data), 8<<10)]
	likely := min(1+(strings.Count(start, ";")+strings.Count(start, "}"))/2, 256)
	p := parser{data: data, room: len(data) / len("i:0;N;")}
	p.numbered, p.spare, p.spareEntries = make([]*Value, 0, likely), make([]Value, likely), make([]Entry, likely)
	if p.room > budget && !mayHaveReferences(data) {
		p.folds, p.room = true, budget
	}
	v, err := p.value(0)
	if err != nil {
		return nil, err
	} else if p.pos != len(data) {
		return nil, p.expected("the end")
	}
	return v.Resolve(), nil
}

type parser struct {
	data         string
	pos          int
	numbered     []*Value // what r:N and R:N point at, from 1
	spare        []Value  // allocated ahead, together
	spareEntries []Entry  // likewise
	room         int      // how many more entries may be allocated for the whole document
	folds        bool     // entries for which there is no room are folded
	scratch      *Value   // is reused for every value inside an array or object that is being folded
}

func (p *parser) expected(what string) error {
	if p.pos >= len(p.data) {
		return fmt.Errorf("serialized data is cut short at byte %d", p.pos)
	}
	return fmt.Errorf("expected %s at byte %d of the serialized data", what, p.pos)
}

func (p *parser) skip(token string) error {
	for i := range len(token) {
		if at := p.pos + i; at >= len(p.data) || p.data[at] != token[i] {
			return p.expected(strconv.Quote(token))
		}
	}
	p.pos += len(token)
	return nil
}

// literal reads ":text" and the byte that ends it.
func (p *parser) literal(end byte) (string, error) {
	if p.pos >= len(p.data) || p.data[p.pos] != ':' {
		return "", p.skip(":")
	}
	p.pos++
	for i := p.pos; i < len(p.data); i++ { // it is too short for IndexByte to pay
		if p.data[i] == end {
			text := p.data[p.pos:i]
			p.pos = i + 1
			return text, nil
		}
	}
	p.pos = len(p.data)
	return "", p.expected("more")
}

// count reads ":N:", which can never exceed the bytes that are left.
func (p *parser) count() (int, error) {
	text, err := p.literal(':')
	if err != nil {
		return 0, err
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 {
		return 0, p.expected("a length")
	}
	if n > len(p.data)-p.pos {
		p.pos = len(p.data)
		return 0, p.expected("more")
	}
	return n, nil
}

// sized reads ":N:" and N bytes between two delimiters.
func (p *parser) sized(open, closing string) (string, error) {
	n, err := p.count()
	if err != nil {
		return "", err
	}
	if err := p.skip(open); err != nil {
		return "", err
	}
	start := p.pos
	p.pos = min(start+n, len(p.data))
	return p.data[start:min(start+n, len(p.data))], p.skip(closing)
}

func (p *parser) scalar(kind Kind) (string, error) {
	text, err := p.literal(';')
	if err != nil {
		return "", err
	}
	var valid bool
	switch kind {
	case Bool:
		valid = text == "0" || text == "1"
	case Float:
		valid = floatLiteral.MatchString(text)
	default:
		_, err := strconv.ParseInt(text, 10, 64)
		valid = err == nil
	}
	if !valid {
		return "", p.expected("a number")
	}
	return text, nil
}

func (p *parser) kind() Kind {
	if p.pos >= len(p.data) {
		return 0
	}
	p.pos++
	return Kind(p.data[p.pos-1])
}

func (p *parser) newValue() *Value {
	if p.scratch != nil {
		return p.scratch
	}
	if len(p.spare) == 0 {
		p.spare = make([]Value, 16)
	}
	v := &p.spare[0]
	p.spare = p.spare[1:]
	return v
}

func (p *parser) value(depth int) (*Value, error) {
	v := p.newValue()
	v.Kind = p.kind()
	earlier := len(p.numbered)
	if v.Kind != ValueRef && !p.folds {
		p.numbered = append(p.numbered, v)
	}
	var err error
	switch v.Kind {
	case Null:
		err = p.skip(";")
	case Bool, Int, Float:
		v.Text, err = p.scalar(v.Kind)
	case String:
		v.Text, err = p.sized(`"`, `";`)
	case Enum:
		v.Text, err = p.sized(`"`, `";`)
		if err == nil && !strings.Contains(v.Text, ":") {
			err = p.expected("an enum case")
		}
	case Array:
		err = p.entries(v, depth+1)
	case Object:
		v.Text, err = p.sized(`"`, `"`)
		if err == nil {
			err = p.entries(v, depth+1)
		}
	case Custom:
		v.Text, err = p.sized(`"`, `"`)
		if err == nil {
			v.payload, err = p.payload(depth + 1)
		}
	case ObjectRef, ValueRef:
		v.target, err = p.reference(v.Kind, earlier)
	default:
		err = p.expected("a value")
	}
	return v, err
}

func (p *parser) reference(kind Kind, earlier int) (*Value, error) {
	text, err := p.literal(';')
	if err != nil {
		return nil, err
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > earlier {
		return nil, p.expected("a reference to an earlier value")
	}
	target := p.numbered[n-1].Resolve()
	if kind == ObjectRef && target.Class() == "" {
		return nil, p.expected("a reference to an object")
	}
	target.shared = true
	return target, nil
}

// open reads up to the first entry, and returns how many there are.
func (p *parser) open() (int, error) {
	n, err := p.count()
	if err != nil {
		return 0, err
	}
	return n, p.skip("{")
}

func (p *parser) entries(v *Value, depth int) error {
	if depth > MaxDepth {
		return ErrTooDeep
	}
	start := p.pos
	n, err := p.open()
	if err != nil {
		return err
	}
	if p.scratch != nil || p.folds && n > p.room {
		return p.fold(v, start, n, depth)
	}
	// The count in the data may be false, so no more entries are allocated than the data could fill.
	if size := min(n, p.room); size <= len(p.spareEntries) {
		v.Entries, p.spareEntries = p.spareEntries[:0:size], p.spareEntries[size:]
	} else {
		v.Entries = make([]Entry, 0, size)
	}
	p.room -= cap(v.Entries)
	for range n {
		e, err := p.entry(depth)
		if err != nil {
			return err
		}
		v.Entries = append(v.Entries, e)
	}
	return p.skip("}")
}

func (p *parser) entry(depth int) (e Entry, err error) {
	switch p.kind() {
	case Int:
		e.IntKey = true
		e.Key, err = p.scalar(Int)
	case String:
		e.Key, err = p.sized(`"`, `";`)
	default:
		err = p.expected("a key")
	}
	if err == nil {
		e.Value, err = p.value(depth)
	}
	return e, err
}

// payload reads the body of a C: object, as values if it parses as such.
func (p *parser) payload(depth int) (*payload, error) {
	if depth > MaxDepth {
		return nil, ErrTooDeep
	}
	raw, err := p.sized("{", "}")
	if err != nil {
		return nil, err
	}
	end := p.pos - 1
	inner := parser{
		data: p.data[:end], pos: end - len(raw), numbered: p.numbered, spare: p.spare, room: p.room, folds: p.folds, scratch: p.scratch,
	}
	defer func() { p.spare, p.room = inner.spare, inner.room }()
	var values []*Value
	for inner.pos < end {
		v, err := inner.value(depth)
		if errors.Is(err, ErrTooDeep) {
			return nil, err
		}
		if err != nil {
			opaque := &payload{opaque: raw}
			if wrappedReference.MatchString(raw) {
				opaque.pinnedAt = len(p.numbered)
			}
			return opaque, nil
		}
		values = append(values, v)
	}
	p.numbered = inner.numbered
	return &payload{values: values}, nil
}
