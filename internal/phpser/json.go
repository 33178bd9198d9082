package phpser

import (
	"encoding/base64"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// ErrTooLarge reports that PropertiesJSON passed its limit.
var ErrTooLarge = errors.New("JSON form is too large")

// firstPassSize is how much JSON is kept before its total size is known.
const firstPassSize = 1 << 20

// PropertiesJSON writes an object's properties as a JSON object of at most
// limit bytes. Shared objects are repeated. What JSON cannot say gets a key that
// starts with "$": $class, $enum, $float, $base64, $cycle and $serialized.
func PropertiesJSON(object *Value, limit int) ([]byte, error) {
	// A few bytes of references can stand for terabytes, so large output is
	// measured before memory is spent on it.
	w := jsonWriter{limit: limit, keep: firstPassSize, out: make([]byte, 0, 256)}
	w.value(object, 0)
	size := w.dropped + len(w.out)
	switch {
	case w.err != nil:
		return nil, w.err
	case size > limit:
		return nil, ErrTooLarge
	case w.dropped > 0:
		w = jsonWriter{limit: limit, keep: limit, out: make([]byte, 0, size)}
		w.value(object, 0)
	}
	return w.out, w.err
}

// PropertyJSON is PropertiesJSON for the value of one property. It returns nil if the object has none of that name.
func PropertyJSON(object *Value, name string, limit int) ([]byte, error) {
	value := object.Property(name)
	if value == nil {
		return nil, nil
	}
	out, err := PropertiesJSON(NewObject(object.Text, Entry{Value: value}), limit)
	if err != nil {
		return nil, err
	}
	return out[len(`{"":`) : len(out)-1], nil
}

type jsonWriter struct {
	out         []byte
	keep, limit int
	dropped     int      // bytes counted but not kept
	parents     []*Value // the shared values being written, to find cycles
	err         error
}

func (w *jsonWriter) raw(s string) { w.out = append(w.out, s...) }

func (w *jsonWriter) value(v *Value, depth int) {
	if len(w.out) > w.keep {
		w.dropped += len(w.out)
		w.out = w.out[:0]
	}
	if w.dropped+len(w.out) > w.limit {
		w.err = ErrTooLarge
	}
	if w.err != nil {
		return
	}
	v = v.follow()
	switch v.Kind {
	case Null:
		w.raw("null")
	case Bool:
		w.out = strconv.AppendBool(w.out, v.Text == "1")
	case Int:
		n, _ := strconv.ParseInt(v.Text, 10, 64) // Parse has checked it
		w.out = strconv.AppendInt(w.out, n, 10)
	case Float:
		w.float(v.Text)
	case String:
		w.bytes(v.Text)
	case Enum:
		class, name, _ := strings.Cut(v.Text, ":")
		w.raw(`{"$enum":`)
		w.bytes(class)
		w.raw(`,"case":`)
		w.bytes(name)
		w.raw("}")
	default:
		w.container(v, depth)
	}
}

func (w *jsonWriter) container(v *Value, depth int) {
	if v.shared {
		if slices.Contains(w.parents, v) {
			w.raw(`{"$cycle":`)
			if v.Kind == Array {
				w.bytes("array")
			} else {
				w.bytes(v.Text)
			}
			w.raw("}")
			return
		}
		w.parents = append(w.parents, v)
		defer func() { w.parents = w.parents[:len(w.parents)-1] }()
	}
	switch {
	case depth >= MaxDepth:
		w.err = ErrTooDeep
	case v.Kind == Array:
		w.array(v, depth+1)
	default:
		w.object(v, depth+1)
	}
}

func (w *jsonWriter) array(v *Value, depth int) {
	list := v.folded == nil || v.folded.isList
	for i := 0; i < len(v.Entries) && list; i++ {
		list = v.Entries[i].isAt(i)
	}
	brackets := "{}"
	if list {
		brackets = "[]"
	}
	w.raw(brackets[:1])
	for i, e := range v.entries() {
		if i > 0 {
			w.raw(",")
		}
		if !list {
			w.key(e.Key)
		}
		w.value(e.Value, depth)
	}
	w.raw(brackets[1:])
}

func (w *jsonWriter) object(v *Value, depth int) {
	w.raw("{")
	separator := ""
	if depth > 1 {
		w.key("$class")
		w.bytes(v.Text)
		separator = ","
	}
	if v.Kind == Custom {
		var alone encoder // numbers the payload as if it stood by itself
		w.raw(separator)
		w.key("$serialized")
		w.bytes(string(alone.payload(v.payload, 0)))
		if errors.Is(alone.err, ErrTooDeep) {
			w.err = alone.err
		}
	}
	seen := map[string]bool{}
	for _, e := range v.entries() {
		name := e.Name()
		if seen[name] { // declared by both a parent and a child
			class := strings.Trim(strings.TrimSuffix(e.Key, name), "\x00")
			if class == "" {
				class = v.Text
			}
			name = class + "::" + name
		}
		seen[name] = true
		w.raw(separator)
		w.key(name)
		w.value(e.Value, depth)
		separator = ","
	}
	w.raw("}")
}

// float keeps the fraction of a whole number, so that it stays a float.
func (w *jsonWriter) float(text string) {
	f, _ := strconv.ParseFloat(text, 64) // out of range gives an infinity, as in PHP
	switch abs := math.Abs(f); {
	case math.IsNaN(f):
		w.raw(`{"$float":"NAN"}`)
	case math.IsInf(f, 1):
		w.raw(`{"$float":"INF"}`)
	case math.IsInf(f, -1):
		w.raw(`{"$float":"-INF"}`)
	case abs >= 1e15 || abs != 0 && abs < 1e-6:
		w.out = strconv.AppendFloat(w.out, f, 'e', -1, 64)
	case f == math.Trunc(f):
		w.out = strconv.AppendFloat(w.out, f, 'f', 1, 64)
	default:
		w.out = strconv.AppendFloat(w.out, f, 'f', -1, 64)
	}
}

func (w *jsonWriter) key(s string) {
	if !utf8.ValidString(s) {
		s = "$base64:" + base64.StdEncoding.EncodeToString([]byte(s))
	}
	w.out = append(appendJSONString(w.out, s, false), ':')
}

func (w *jsonWriter) bytes(s string) {
	if utf8.ValidString(s) {
		w.out = appendJSONString(w.out, s, false)
		return
	}
	w.raw(`{"$base64":"`)
	w.out = base64.StdEncoding.AppendEncode(w.out, []byte(s))
	w.raw(`"}`)
}
