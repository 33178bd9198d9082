package envelope

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"msgctl/internal/phpser"
)

const stampHeaderPrefix = "X-Message-Stamp-"

// jsonCodec matches Symfony's Serializer, which keeps stamps in headers.
type jsonCodec struct {
	body    string
	headers *headers
	prefix  string // of the headers that hold stamps
	byClass map[string][]stamp
}

func decodeJSON(body string, h *headers) (*jsonCodec, error) {
	switch {
	case h.get(typeHeader) == "":
		return nil, errors.New(`the "type" header is empty`)
	case tooDeep(body):
		return nil, phpser.ErrTooDeep
	case !json.Valid([]byte(body)):
		return nil, errors.New(`the body is not valid JSON, though there is a "type" header`)
	}
	return newJSONCodec(body, h, stampHeaderPrefix)
}

func newJSONCodec(body string, h *headers, prefix string) (*jsonCodec, error) {
	c := &jsonCodec{body: body, headers: h, prefix: prefix, byClass: map[string][]stamp{}}
	count := 0
	for _, header := range h.list {
		class, isStamp := strings.CutPrefix(header.name, prefix)
		if !isStamp {
			continue
		}
		text := []byte(scalarText(header.value))
		dec := json.NewDecoder(bytes.NewReader(text))
		if open, _ := dec.Token(); open != json.Delim('[') || !json.Valid(text) {
			return nil, fmt.Errorf("the stamps of class %.200q are not a JSON list", class)
		}
		var list []stamp
		for item := json.RawMessage(nil); dec.More() && dec.Decode(&item) == nil; item = nil {
			list, count = append(list, jsonStamp(item)), count+1
			if count > maxItems {
				return nil, fmt.Errorf("the message is past the limit of %d stamps", maxItems)
			}
		}
		c.byClass[class] = list
	}
	return c, nil
}

// tooDeep reports whether JSON text nests past the limit.
func tooDeep(text string) bool {
	depth, inString := 0, false
	for i := 0; i < len(text) && depth <= phpser.MaxDepth; i++ {
		switch c := text[i]; {
		case c == '"':
			inString = !inString
		case inString && c == '\\':
			i++
		case inString:
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			depth--
		}
	}
	return depth > phpser.MaxDepth
}

func (c *jsonCodec) messageType() string         { return c.headers.get(typeHeader) }
func (c *jsonCodec) payload() ([]byte, error)    { return []byte(c.body), nil }
func (c *jsonCodec) encodeBody() (string, error) { return c.body, nil }
func (c *jsonCodec) stamps(class string) []stamp { return slices.Clone(c.byClass[class]) }

func (c *jsonCodec) stampClasses() []string { return slices.Sorted(maps.Keys(c.byClass)) }

func (c *jsonCodec) setStamps(class string, list []stamp) {
	if len(list) == 0 {
		delete(c.byClass, class)
		c.headers.remove(c.prefix + class)
		return
	}
	c.byClass[class] = list
	items := make([]string, len(list))
	for i, s := range list {
		items[i] = string(s.(jsonStamp))
	}
	c.headers.set(c.prefix+class, "["+strings.Join(items, ",")+"]")
}

func (c *jsonCodec) newStamp(_ string, fields []field) stamp {
	out := []byte{'{'}
	for _, f := range fields {
		out = append(phpser.AppendJSONString(out, f.name), ':')
		switch v := f.value.(type) {
		case string:
			out = phpser.AppendJSONString(out, v)
		case int64:
			out = strconv.AppendInt(out, v, 10)
		case time.Time:
			out = phpser.AppendJSONString(out, v.UTC().Format("2006-01-02T15:04:05-07:00"))
		case emptyList:
			out = append(out, "[]"...)
		default:
			out = append(out, "null"...)
		}
		out = append(out, ',')
	}
	out[len(out)-1] = '}'
	return jsonStamp(out)
}

type jsonStamp []byte

func (s jsonStamp) json() []byte {
	if len(s) > maxStampJSON {
		return nil
	}
	return s
}

func (s jsonStamp) text(name string) string {
	if len(s) == 0 {
		return ""
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal(s, &fields) != nil {
		return ""
	}
	return scalarText(fields[name])
}

func (s jsonStamp) texts(name string) map[string]string {
	var entries map[string]json.RawMessage
	_ = json.Unmarshal([]byte(s.text(name)), &entries) // PHP writes an empty map as a list
	texts := map[string]string{}
	for key, value := range entries {
		texts[key] = scalarText(value)
	}
	return texts
}

func (s jsonStamp) object(name string) stamp { return jsonStamp(s.text(name)) }

func (s jsonStamp) time(name string) time.Time {
	t, _ := time.Parse(time.RFC3339, s.text(name))
	return t
}
