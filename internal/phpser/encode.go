package phpser

import (
	"fmt"
	"strconv"
)

// Append writes a document as PHP would, numbering its back-references afresh.
// A value whose first occurrence was removed is written where it is next used.
func Append(out []byte, v *Value) ([]byte, error) {
	e := encoder{out: out}
	e.value(v, 0)
	return e.out, e.err
}

type encoder struct {
	out     []byte
	count   int            // values numbered so far
	numbers map[*Value]int // of the shared values among them
	err     error
}

func (e *encoder) value(v *Value, depth int) {
	target := v.follow()
	if n, written := e.numbers[target]; written {
		kind := ValueRef
		if v.Kind != ValueRef && target.Class() != "" {
			kind = ObjectRef
			e.count++
		}
		e.scalar(kind, strconv.Itoa(n))
		return
	}

	v = target
	e.count++
	if v.shared {
		if e.numbers == nil {
			e.numbers = map[*Value]int{}
		}
		e.numbers[v] = e.count
	}
	switch v.Kind {
	case Null:
		e.out = append(e.out, "N;"...)
	case String, Enum:
		e.quoted(v.Kind, v.Text)
		e.out = append(e.out, ';')
	case Array:
		e.out = append(e.out, byte(Array))
		e.entries(v, depth+1)
	case Object:
		e.quoted(Object, v.Text)
		e.entries(v, depth+1)
	case Custom:
		e.custom(v, depth+1)
	default:
		e.scalar(v.Kind, v.Text)
	}
}

func (e *encoder) scalar(kind Kind, text string) {
	e.out = append(e.out, byte(kind), ':')
	e.out = append(e.out, text...)
	e.out = append(e.out, ';')
}

func (e *encoder) length(n int, open byte) {
	e.out = append(e.out, ':')
	e.out = strconv.AppendInt(e.out, int64(n), 10)
	e.out = append(e.out, ':', open)
}

func (e *encoder) quoted(kind Kind, text string) {
	e.out = append(e.out, byte(kind))
	e.length(len(text), '"')
	e.out = append(e.out, text...)
	e.out = append(e.out, '"')
}

func (e *encoder) entries(v *Value, depth int) {
	if depth > MaxDepth {
		e.err = ErrTooDeep
		return
	}
	if v.folded != nil {
		e.out = append(e.out, v.folded.text...)
		return
	}
	e.length(len(v.Entries), '{')
	for _, entry := range v.Entries {
		if entry.IntKey {
			e.scalar(Int, entry.Key)
		} else {
			e.quoted(String, entry.Key)
			e.out = append(e.out, ';')
		}
		e.value(entry.Value, depth)
	}
	e.out = append(e.out, '}')
}

func (e *encoder) custom(v *Value, depth int) {
	if at := v.payload.pinnedAt; at != 0 && at != e.count {
		e.err = fmt.Errorf("the Serializable object of class %.200q holds back-references that cannot be renumbered", v.Text)
	}
	body := e.payload(v.payload, depth)
	e.quoted(Custom, v.Text)
	e.length(len(body), '{')
	e.out = append(e.out, body...)
	e.out = append(e.out, '}')
}

// payload encodes into a buffer of its own, because its length is written first.
func (e *encoder) payload(p *payload, depth int) []byte {
	if depth > MaxDepth {
		e.err = ErrTooDeep
		return nil
	}
	outer := e.out
	e.out = []byte(p.opaque)
	for _, v := range p.values {
		e.value(v, depth)
	}
	body := e.out
	e.out = outer
	return body
}
