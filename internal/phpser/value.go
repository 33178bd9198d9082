// Package phpser reads and writes PHP's serialize format without loss.
//
// It never needs the classes that a document names. Back-references are parsed
// into pointers and numbered afresh by Append, so values can be added to a
// document or taken out of it.
package phpser

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// MaxDepth is how deeply arrays and objects may nest.
const MaxDepth = 512

// ErrTooDeep reports nesting past MaxDepth.
var ErrTooDeep = fmt.Errorf("nested deeper than the limit of %d levels", MaxDepth)

// Kind is the letter that introduces a value in the format.
type Kind byte

// The kinds of value.
const (
	Null      Kind = 'N'
	Bool      Kind = 'b'
	Int       Kind = 'i'
	Float     Kind = 'd'
	String    Kind = 's'
	Array     Kind = 'a'
	Object    Kind = 'O'
	Enum      Kind = 'E'
	Custom    Kind = 'C' // an object that implements Serializable
	ObjectRef Kind = 'r' // the same object or enum case again
	ValueRef  Kind = 'R' // a PHP reference, &$x
)

// Value is one node of a document.
type Value struct {
	Kind   Kind
	shared bool // some reference points here

	// Text is a scalar as it was written, a string's bytes, an object's class,
	// or an enum's "Class:Case".
	Text string
	// Entries are an array's elements or an object's properties, in order. Read them only from a root, or after Resolve.
	Entries []Entry

	target  *Value   // of a reference
	payload *payload // of a Custom
	folded  *folded  // in place of Entries, until Resolve is called
}

// Entry is an array element or an object property.
type Entry struct {
	Key    string
	IntKey bool
	Value  *Value
}

// payload is what Serializable::serialize returned. If that method called
// serialize() itself, the values inside share the document's numbering.
type payload struct {
	values []*Value // when it is PHP serialization
	opaque string   // when it is not
	// pinnedAt, if set, is the only number that the object may have: its
	// payload seems to hold references in a wrapping that we cannot read.
	pinnedAt int
}

// NewNull returns null.
func NewNull() *Value { return &Value{Kind: Null} }

// NewInt returns an integer.
func NewInt(n int64) *Value { return &Value{Kind: Int, Text: strconv.FormatInt(n, 10)} }

// NewString returns a string.
func NewString(s string) *Value { return &Value{Kind: String, Text: s} }

// NewObject returns an object of a class.
func NewObject(class string, properties ...Entry) *Value {
	return &Value{Kind: Object, Text: class, Entries: properties}
}

// NewList returns an array with the keys 0, 1, 2...
func NewList(items []*Value) *Value {
	entries := make([]Entry, len(items))
	for i, item := range items {
		entries[i] = Entry{Key: strconv.Itoa(i), IntKey: true, Value: item}
	}
	return &Value{Kind: Array, Entries: entries}
}

// PrivateKey returns the key under which a class stores a private property.
func PrivateKey(class, name string) string { return "\x00" + class + "\x00" + name }

// Name returns a property's name without its visibility prefix.
func (e Entry) Name() string { return e.Key[strings.LastIndexByte(e.Key, 0)+1:] }

// isAt reports whether the key is that of a list's element i.
func (e Entry) isAt(i int) bool {
	if !e.IntKey {
		return false
	}
	n, err := strconv.Atoi(e.Key)
	return err == nil && n == i
}

// Resolve returns the value that v stands for: v itself, unless it is a reference.
func (v *Value) Resolve() *Value {
	if v.folded != nil {
		v.unfold()
	}
	return v.follow()
}

// follow is Resolve, but leaves the value folded.
func (v *Value) follow() *Value {
	if v.target != nil {
		return v.target
	}
	return v
}

// Property returns the resolved property of that name, whatever its visibility, or nil.
func (v *Value) Property(name string) *Value {
	for _, e := range v.Entries {
		if e.Name() == name {
			return e.Value.Resolve()
		}
	}
	return nil
}

// OwnProperty is like Property, but first replaces the property's value in v with a copy. Changing
// the result therefore does not affect other places that refer to the same value.
func (v *Value) OwnProperty(name string) *Value {
	for i, e := range v.Entries {
		if e.Name() == name {
			own := *e.Value.Resolve()
			own.shared, own.Entries = false, slices.Clone(own.Entries)
			v.Entries[i].Value = &own
			return &own
		}
	}
	return nil
}

// Class returns the class of an object or enum case, and "" for other values.
func (v *Value) Class() string {
	switch v.Kind {
	case Object, Custom:
		return v.Text
	case Enum:
		class, _, _ := strings.Cut(v.Text, ":")
		return class
	default:
		return ""
	}
}
