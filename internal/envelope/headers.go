package envelope

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"msgctl/internal/phpser"
)

var (
	errBadHeaders     = errors.New("the headers are not a JSON object")
	errTooManyHeaders = fmt.Errorf("the message is past the limit of %d headers", maxItems)
)

// headers is a JSON object that keeps its order and the bytes of its values.
type headers struct {
	list   []header
	stored string // the text as read
	edited bool
}

type header struct {
	name  string
	value json.RawMessage
}

func parseHeaders(text string) (*headers, error) {
	h := &headers{stored: text}
	switch strings.TrimSpace(text) {
	case "[]", "", "null": // what PHP reads as no headers
		return h, nil
	}
	dec := json.NewDecoder(strings.NewReader(text))
	if open, err := dec.Token(); err != nil || open != json.Delim('{') {
		return nil, errBadHeaders
	}
	for dec.More() {
		token, err := dec.Token()
		name, isName := token.(string)
		var value json.RawMessage
		if err != nil || !isName || dec.Decode(&value) != nil {
			return nil, errBadHeaders
		}
		h.list = append(h.list, header{name, value})
		if len(h.list) > maxItems {
			return nil, errTooManyHeaders
		}
	}
	if _, err := dec.Token(); err != nil || strings.TrimSpace(text[dec.InputOffset():]) != "" {
		return nil, errBadHeaders
	}
	return h, nil
}

// index finds the header in force: as in PHP, the last of that name.
func (h *headers) index(name string) int {
	for i, header := range slices.Backward(h.list) {
		if header.name == name {
			return i
		}
	}
	return -1
}

func (h *headers) has(name string) bool { return h.index(name) >= 0 }

func (h *headers) get(name string) string {
	if i := h.index(name); i >= 0 {
		return scalarText(h.list[i].value)
	}
	return ""
}

func (h *headers) set(name, value string) {
	h.edited = true
	entry := header{name, phpser.AppendJSONString(make([]byte, 0, len(value)+2), value)}
	if i := h.index(name); i >= 0 {
		h.list[i] = entry
		return
	}
	// Symfony writes Content-Type after the stamps.
	at := h.index("Content-Type")
	if at < 0 {
		at = len(h.list)
	}
	h.list = slices.Insert(h.list, at, entry)
}

func (h *headers) remove(names ...string) {
	before := len(h.list)
	h.list = slices.DeleteFunc(h.list, func(h header) bool { return slices.Contains(names, h.name) })
	h.edited = h.edited || len(h.list) < before
}

func (h *headers) String() string {
	switch {
	case !h.edited:
		return h.stored
	case len(h.list) == 0:
		return "[]"
	}
	out := append(make([]byte, 0, 512), '{')
	for _, header := range h.list {
		out = append(phpser.AppendJSONString(out, header.name), ':')
		out = append(append(out, header.value...), ',')
	}
	out[len(out)-1] = '}'
	return string(out)
}

// scalarText returns a JSON string's content, "" for null, and anything else as written.
func scalarText(value json.RawMessage) string {
	if n := len(value); n == 0 {
		return ""
	} else if n >= 2 && value[0] == '"' && bytes.IndexByte(value, '\\') < 0 && utf8.Valid(value) {
		return string(value[1 : n-1])
	}
	var s string
	if json.Unmarshal(value, &s) != nil {
		return string(value)
	}
	return s
}

// HeaderMap returns a message's headers by name, for a broker that stores each header separately.
func (m Encoded) HeaderMap() (map[string]json.RawMessage, error) {
	h, err := parseHeaders(m.Headers)
	if err != nil {
		return nil, err
	}
	values := make(map[string]json.RawMessage, len(h.list))
	for _, header := range h.list {
		values[header.name] = header.value
	}
	return values, nil
}
