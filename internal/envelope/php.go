package envelope

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"msgctl/internal/phpser"
)

const phpDateLayout = "2006-01-02 15:04:05.000000"

// phpCodec matches Symfony's PhpSerializer.
type phpCodec struct {
	root    *phpser.Value // the Envelope object
	byClass *phpser.Value // its stamps
	message *phpser.Value
	size    int // of the body as it was read
}

func decodePHP(body string) (*phpCodec, error) {
	if !strings.HasSuffix(body, "}") && !strings.HasPrefix(body, "O:") {
		raw, err := base64.StdEncoding.DecodeString(body)
		if err != nil {
			return nil, errors.New(`the body is neither PHP-serialized nor base64, and there is no "type" header to mark it as JSON`)
		}
		body = string(raw)
	}
	if strings.HasPrefix(body, "{") {
		return nil, errors.New(`the body looks like JSON, but there is no "type" header: send one, or give the transport a default_type`)
	}
	root, err := phpser.Parse(phpser.StripSlashes(body))
	if err != nil {
		return nil, err
	}
	c := &phpCodec{root: root, byClass: root.Property("stamps"), message: root.Property("message"), size: len(body)}
	if root.Class() != messenger+"Envelope" || c.byClass == nil || c.byClass.Kind != phpser.Array ||
		c.message == nil || c.message.Class() == "" {
		return nil, errors.New("the body is not a Messenger envelope")
	}
	for _, class := range c.byClass.Entries {
		list := class.Value.Resolve()
		notObject := func(e phpser.Entry) bool { return e.Value.Resolve().Class() == "" }
		if list.Kind != phpser.Array || slices.ContainsFunc(list.Entries, notObject) {
			return nil, fmt.Errorf("the stamps of class %.200q are not a list of objects", class.Key)
		}
	}
	return c, nil
}

func (c *phpCodec) messageType() string { return c.message.Class() }

func (c *phpCodec) payload() ([]byte, error) {
	out, err := phpser.PropertiesJSON(c.message, MaxPayloadSize)
	if errors.Is(err, phpser.ErrTooLarge) {
		return nil, fmt.Errorf("the payload, with shared objects written out, is past the limit of %d MiB", MaxPayloadSize>>20)
	}
	return out, err
}

func (c *phpCodec) index(class string) int {
	return slices.IndexFunc(c.byClass.Entries, func(e phpser.Entry) bool { return e.Key == class })
}

func (c *phpCodec) stampClasses() (classes []string) {
	for _, e := range c.byClass.Entries {
		classes = append(classes, e.Key)
	}
	return classes
}

func (c *phpCodec) stamps(class string) []stamp {
	i := c.index(class)
	if i < 0 {
		return nil
	}
	var list []stamp
	for _, e := range c.byClass.Entries[i].Value.Resolve().Entries {
		list = append(list, phpStamp{e.Value})
	}
	return list
}

func (c *phpCodec) setStamps(class string, list []stamp) {
	values := make([]*phpser.Value, len(list))
	for i, s := range list {
		values[i] = s.(phpStamp).value
	}
	switch i := c.index(class); {
	case i >= 0 && len(list) == 0:
		c.byClass.Entries = slices.Delete(c.byClass.Entries, i, i+1)
	case i >= 0:
		c.byClass.Entries[i].Value = phpser.NewList(values)
	case len(list) > 0:
		c.byClass.Entries = append(c.byClass.Entries, phpser.Entry{Key: class, Value: phpser.NewList(values)})
	}
}

func (c *phpCodec) newStamp(class string, fields []field) stamp {
	object := phpser.NewObject(class)
	for _, f := range fields {
		value := phpser.NewNull()
		switch v := f.value.(type) {
		case string:
			value = phpser.NewString(v)
		case int64:
			value = phpser.NewInt(v)
		case emptyList:
			value = phpser.NewList(nil)
		case time.Time:
			value = phpser.NewObject("DateTimeImmutable",
				phpser.Entry{Key: "date", Value: phpser.NewString(v.UTC().Format(phpDateLayout))},
				phpser.Entry{Key: "timezone_type", Value: phpser.NewInt(3)},
				phpser.Entry{Key: "timezone", Value: phpser.NewString("UTC")})
		}
		object.Entries = append(object.Entries, phpser.Entry{Key: phpser.PrivateKey(class, f.name), Value: value})
	}
	return phpStamp{object}
}

func (c *phpCodec) encodeBody() (string, error) {
	raw, err := phpser.Append(make([]byte, 0, c.size+min(c.size/16, 1<<20)), c.root)
	if err != nil {
		return "", err
	}
	body := phpser.AddSlashes(raw)
	if !utf8.ValidString(body) {
		body = base64.StdEncoding.EncodeToString([]byte(body))
	}
	return body, nil
}

type phpStamp struct{ value *phpser.Value }

func (s phpStamp) json() []byte {
	out, _ := phpser.PropertiesJSON(s.value, maxStampJSON)
	return out
}

func (s phpStamp) text(name string) string {
	if v := s.value.Resolve().Property(name); v != nil {
		return v.Text
	}
	return ""
}

func (s phpStamp) texts(name string) map[string]string {
	texts := map[string]string{}
	if v := s.value.Resolve().Property(name); v != nil {
		for _, e := range v.Entries {
			texts[e.Key] = e.Value.Resolve().Text
		}
	}
	return texts
}

func (s phpStamp) object(name string) stamp {
	return phpStamp{cmp.Or(s.value.Resolve().Property(name), phpser.NewNull())}
}

func (s phpStamp) time(name string) time.Time {
	v := s.value.Resolve().Property(name)
	if v == nil {
		return time.Time{}
	}
	date := phpStamp{v}
	local, zone := date.text("date"), date.text("timezone")
	if t, err := time.Parse(phpDateLayout+"Z07:00", local+zone); err == nil {
		return t
	}
	location, err := time.LoadLocation(zone)
	if err != nil {
		return time.Time{} // an abbreviation such as EDT, which Symfony never writes here
	}
	t, _ := time.ParseInLocation(phpDateLayout, local, location)
	return t
}
