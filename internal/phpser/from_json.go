package phpser

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const identifier = `[A-Za-z_\x{80}-\x{10FFFF}][\w\x{80}-\x{10FFFF}]*`

var (
	className = regexp.MustCompile(`^` + identifier + `(?:\\` + identifier + `)*$`)
	caseName  = regexp.MustCompile(`^` + identifier + `$`)
)

// IsClassName reports whether PHP could have a class of that name.
func IsClassName(name string) bool { return className.MatchString(name) }

// ObjectFromJSON is the reverse of PropertiesJSON, for a valid JSON object that
// nests less than MaxDepth. A nested object becomes an array, unless it has a
// $class that allowed accepts.
func ObjectFromJSON(class string, properties []byte, allowed func(class string) bool) (*Value, error) {
	r := jsonReader{Decoder: json.NewDecoder(bytes.NewReader(properties)), allowed: allowed, values: new(int)}
	r.UseNumber()
	if _, err := r.Token(); err != nil {
		return nil, err
	}
	entries, err := r.members()
	if err != nil {
		return nil, err
	}
	return object(class, entries)
}

type jsonReader struct {
	*json.Decoder
	allowed func(string) bool
	values  *int // so far
}

// maxJSONValues keeps the tree within some hundred megabytes. About as many small values fill the largest message.
const maxJSONValues = 4_000_000

func (r jsonReader) value() (*Value, error) {
	*r.values++
	if *r.values > maxJSONValues {
		return nil, fmt.Errorf("the payload is past the limit of %d values: send it in parts", maxJSONValues)
	}
	token, err := r.Token()
	switch t := token.(type) {
	case string:
		return NewString(t), nil
	case bool:
		if t {
			return &Value{Kind: Bool, Text: "1"}, nil
		}
		return &Value{Kind: Bool, Text: "0"}, nil
	case json.Number:
		if n, err := t.Int64(); err == nil {
			return NewInt(n), nil
		} else if !strings.ContainsAny(t.String(), ".eE") {
			return nil, errors.New("an integer is past PHP's 64 bits, and would be rounded: send it as a string")
		}
		return &Value{Kind: Float, Text: t.String()}, nil
	case json.Delim:
		if t == '[' {
			return r.list()
		}
		entries, err := r.members()
		if err != nil {
			return nil, err
		}
		return r.marked(&Value{Kind: Array, Entries: entries})
	}
	return NewNull(), err
}

func (r jsonReader) list() (*Value, error) {
	var items []*Value
	for r.More() {
		item, err := r.value()
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	_, err := r.Token()
	return NewList(items), err
}

func (r jsonReader) members() (entries []Entry, err error) {
	for r.More() {
		token, err := r.Token()
		if err != nil {
			return nil, err
		}
		e := Entry{Key: token.(string)}
		e.Value, err = r.value()
		if err != nil {
			return nil, err
		}
		entries = append(entries, e)
	}
	_, err = r.Token()
	return entries, err
}

// marked turns an array with one of the keys of PropertiesJSON into what that stands for.
func (r jsonReader) marked(v *Value) (*Value, error) {
	mark := func(key string) string {
		if i := slices.IndexFunc(v.Entries, func(e Entry) bool { return e.Key == key && e.Value.Kind == String }); i >= 0 {
			return v.Entries[i].Value.Text
		}
		return ""
	}
	switch class := mark("$class"); {
	case mark("$cycle") != "" || mark("$serialized") != "":
		return nil, errors.New("$cycle and $serialized cannot be turned back into objects: dispatch this message from PHP")
	case class != "" && (!IsClassName(class) || !r.allowed(class)):
		return nil, fmt.Errorf("the $class %.200q is not one that a payload may create: dispatch this message from PHP", class)
	case class != "":
		return object(class, slices.DeleteFunc(v.Entries, func(e Entry) bool { return e.Key == "$class" }))
	case mark("$enum") != "":
		if !IsClassName(mark("$enum")) || !caseName.MatchString(mark("case")) {
			return nil, errors.New(`an enum case is not of the form {"$enum": "App\\Status", "case": "Paid"}: correct it`)
		}
		return &Value{Kind: Enum, Text: mark("$enum") + ":" + mark("case")}, nil
	case len(v.Entries) == 1 && mark("$base64") != "":
		raw, err := base64.StdEncoding.DecodeString(mark("$base64"))
		if err != nil {
			return nil, errors.New("a $base64 value is not base64: correct it")
		}
		return NewString(string(raw)), nil
	case len(v.Entries) == 1 && slices.Contains([]string{"INF", "-INF", "NAN"}, mark("$float")):
		return &Value{Kind: Float, Text: mark("$float")}, nil
	}
	for i, e := range v.Entries {
		n, err := strconv.ParseInt(e.Key, 10, 64)
		v.Entries[i].IntKey = err == nil && strconv.FormatInt(n, 10) == e.Key
	}
	return v, nil
}

// object uses plain names, which PHP matches with private and protected properties too.
func object(class string, properties []Entry) (*Value, error) {
	for i, e := range properties {
		if strings.ContainsRune(e.Key, 0) {
			return nil, errors.New("the name of a property holds a NUL byte: remove it")
		}
		if owner, name, found := strings.Cut(e.Key, "::"); found && IsClassName(owner) {
			properties[i].Key = PrivateKey(owner, name)
		}
	}
	return NewObject(class, properties...), nil
}
