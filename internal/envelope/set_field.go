package envelope

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"

	"msgctl/internal/phpser"
)

var errNoField = errors.New("no such field")

// SetField changes the field that Field would read, and keeps its type. Symfony deletes a message that it
// cannot decode, so a value of another type is refused, and so is a field whose type cannot be told. Errors never quote the payload.
func (e *Envelope) SetField(path, text string) error {
	var err error
	switch c := e.codec.(type) {
	case *phpCodec:
		err = c.setField(strings.Split(path, "."), text)
	case *jsonCodec:
		_, err = e.Payload()
		if err == nil {
			err = c.setField(strings.Split(path, "."), text)
		}
	}
	if errors.Is(err, errNoField) {
		return fmt.Errorf("its payload has no field %q: give its id to msgctl show or failed:show to see its fields", path)
	} else if err != nil {
		return fmt.Errorf("its field %q cannot be set: %w", path, err)
	}
	e.forgetKeyIn(path)
	e.restamped = true
	return nil
}

func (c *phpCodec) setField(names []string, text string) error {
	v := c.message
	for _, name := range names {
		if _, err := time.Parse(phpDateLayout, text); v.Property("timezone_type") != nil && (name != "date" || err != nil) {
			return fmt.Errorf("of a date, only the field date can be, with a value such as %q", phpDateLayout)
		}
		v = v.OwnProperty(name)
		if v == nil {
			return errNoField
		}
	}
	for depth := 0; v.Kind == phpser.Object && len(v.Entries) == 1 && depth < phpser.MaxDepth; depth++ {
		v = v.OwnProperty(v.Entries[0].Name())
	}
	value, err := valueOfKind(v.Kind, v.Text, text)
	if v.Kind == phpser.Bool {
		value = map[string]string{"true": "1", "false": "0"}[value]
	}
	if err == nil {
		v.Text = value
	}
	return err
}

func (c *jsonCodec) setField(names []string, text string) error {
	old, start := []byte(c.body), 0
	for _, name := range names {
		var at int
		old, at = child(old, name)
		if old == nil {
			return errNoField
		}
		start += at
	}
	for inner, at := wrapped(old, "$class"); inner != nil; inner, at = wrapped(old, "$class") {
		old, start = inner, start+at
	}
	kind, known := map[byte]phpser.Kind{
		'"': phpser.String, 't': phpser.Bool, 'f': phpser.Bool, 'n': phpser.Null, '{': phpser.Object, '[': phpser.Array,
	}[old[0]]
	if !known && bytes.ContainsAny(old, ".eE") {
		kind = phpser.Float
	} else if !known {
		kind = phpser.Int
	}
	value, err := valueOfKind(kind, scalarText(old), text)
	switch {
	case err != nil:
		return err
	case kind == phpser.String:
		value = string(phpser.AppendJSONString(nil, value))
	case kind == phpser.Float && !strings.Contains(value, "."):
		value += ".0"
	}
	c.body = c.body[:start] + value + c.body[start+len(old):]
	return nil
}

// forms recognise the kinds of text that Symfony turns into objects. A new value must have the same form as the value that it replaces.
var forms = map[string]func(string) bool{
	"a UUID": func(text string) bool { return len(text) == 36 && uuid.Validate(text) == nil },
	"a ULID": regexp.MustCompile(`^[0-7][0-9A-HJKMNP-TV-Z]{25}$`).MatchString,
	"a date such as 2030-01-31T08:00:00+00:00": func(text string) bool {
		_, err := time.Parse(time.RFC3339, text)
		return err == nil
	},
}

// valueOfKind checks that text can take the place of the old value of a kind, and returns it in its plain form.
func valueOfKind(kind phpser.Kind, old, text string) (string, error) {
	const byHand = "dispatch the message again from the application"
	switch kind {
	case phpser.String:
		if !utf8.ValidString(text) {
			return "", errors.New("give text in UTF-8")
		}
		for name, has := range forms {
			if has(old) && !has(text) {
				return "", errors.New("give " + name)
			}
		}
		return text, nil
	case phpser.Int:
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return "", errors.New("give a whole number")
		}
		return strconv.FormatInt(n, 10), nil
	case phpser.Float:
		f, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
			return "", errors.New("give a number")
		}
		return strconv.FormatFloat(f, 'f', -1, 64), nil
	case phpser.Bool:
		if text != "true" && text != "false" {
			return "", errors.New("give true or false")
		}
		return text, nil
	case phpser.Null:
		return "", errors.New("it is null, so its type is not known: " + byHand)
	default:
		return "", errors.New("it is not a single value: name a field inside it, or " + byHand)
	}
}
