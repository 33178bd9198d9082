package envelope

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"msgctl/internal/phpser"
)

// Field returns a field of the payload as text, given a path such as order.id or items.0.sku.
// A string comes without its quotes, so "42" equals 42. A null is found, and is empty.
// A PHP object with one property, such as a Uuid, stands for that property, and an enum for its case.
func (e *Envelope) Field(path string) (text string, found bool) {
	var value []byte
	names := strings.Split(path, ".")
	if php, ok := e.codec.(*phpCodec); ok { // the rest of the payload need not be written out
		value, _ = phpser.PropertyJSON(php.message, names[0], MaxPayloadSize)
		names = names[1:]
	} else {
		value, _ = e.Payload()
	}
	for _, name := range names {
		if string(value) != "null" {
			value, _ = child(value, name)
		}
	}
	if len(value) == 0 {
		return "", false
	}
	for inner := value; inner != nil; inner, _ = wrapped(value, "$class", "$enum") {
		value = inner
	}
	if value[0] != '{' && value[0] != '[' {
		return scalarText(value), true
	}
	var compact bytes.Buffer
	_ = json.Compact(&compact, value) // it has been parsed
	return compact.String(), true
}

// members calls visit with the name or index, the value and the offset of each member of a JSON object or list.
func members(container []byte, visit func(name string, value []byte, at int)) {
	dec := json.NewDecoder(bytes.NewReader(container))
	open, _ := dec.Token()
	for i := 0; (open == json.Delim('{') || open == json.Delim('[')) && dec.More(); i++ {
		name := strconv.Itoa(i)
		if open == json.Delim('{') {
			token, _ := dec.Token()
			name, _ = token.(string)
		}
		var value json.RawMessage
		if dec.Decode(&value) != nil {
			return
		}
		visit(name, value, int(dec.InputOffset())-len(value))
	}
}

// child returns a member and its offset, or nil. As in PHP, the last of that name counts.
func child(container []byte, name string) (found []byte, offset int) {
	members(container, func(other string, value []byte, at int) {
		if other == name {
			found, offset = value, at
		}
	})
	return found, offset
}

// wrapped returns the value and offset of the other member of an object that has exactly two members, one
// of them named by a mark such as "$class". For any other JSON value it returns nil.
func wrapped(object []byte, marks ...string) (found []byte, offset int) {
	if object[0] != '{' {
		return nil, 0
	}
	count, marked := 0, false
	members(object, func(name string, value []byte, at int) {
		count++
		if slices.Contains(marks, name) {
			marked = true
		} else {
			found, offset = value, at
		}
	})
	if count != 2 || !marked {
		return nil, 0
	}
	return found, offset
}
