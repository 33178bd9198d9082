package envelope

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"msgctl/internal/phpser"
)

// maxName is the longest type or id of a new message. The inbox stores ids in as many characters.
const maxName = 190

// CheckName reports why text cannot be a new message's type or id. The error calls the text by the word in what.
func CheckName(what, text string) error {
	if text == "" || !utf8.ValidString(text) || utf8.RuneCountInString(text) > maxName || strings.ContainsFunc(text, unicode.IsControl) {
		return fmt.Errorf("the %s must be 1 to %d characters, none of them a control character: correct it", what, maxName)
	}
	return nil
}

// New makes a message without stamps from a JSON object. In PHP's encoding, its
// fields become the properties of an object of that type.
func New(encoding Encoding, messageType string, payload []byte) (*Envelope, error) {
	if err := errors.Join(CheckName("type", messageType), CheckSize(len(payload))); err != nil {
		return nil, err
	}
	if string(payload) == "[]" { // how PHP writes an empty map
		payload = []byte("{}")
	}
	var body bytes.Buffer
	switch {
	case tooDeep("[" + string(payload)): // the envelope is a level too
		return nil, phpser.ErrTooDeep
	case !utf8.Valid(payload):
		return nil, errors.New("the payload is not UTF-8: convert it")
	case json.Compact(&body, payload) != nil || body.Bytes()[0] != '{':
		return nil, errors.New(`the payload is not a JSON object: write it as in {"orderId": 42}`)
	}
	e := &Envelope{headers: &headers{stored: "[]"}, encoding: encoding, restamped: true, trust: ours}
	if encoding == JSON {
		e.headers.set(typeHeader, messageType)
		e.headers.set("Content-Type", "application/json")
		e.codec, _ = newJSONCodec(body.String(), e.headers, stampHeaderPrefix) // there is no stamp to be wrong
		return e, nil
	}
	if !phpser.IsClassName(messageType) {
		return nil, fmt.Errorf("the type %q is not a PHP class name, which this transport's serializer needs: "+
			"correct it, or give the transport Symfony's JSON serializer", messageType)
	}
	message, err := phpser.ObjectFromJSON(messageType, body.Bytes(), func(class string) bool { return mayCreate(messageType, class) })
	if err != nil {
		return nil, err
	}
	c := &phpCodec{byClass: phpser.NewList(nil), message: message}
	c.root = phpser.NewObject(messenger+"Envelope",
		phpser.Entry{Key: phpser.PrivateKey(messenger+"Envelope", "stamps"), Value: c.byClass},
		phpser.Entry{Key: phpser.PrivateKey(messenger+"Envelope", "message"), Value: message})
	e.codec = c
	return e, nil
}

// mayCreate reports whether a payload may have PHP create an object of a class. It allows the message's own top-level namespace and a
// few harmless classes. A payload may come from outside, and the destructor of a library's class could be made to run code.
func mayCreate(messageType, class string) bool {
	vendor, _, namespaced := strings.Cut(messageType, `\`)
	return namespaced && vendor != "Symfony" && strings.HasPrefix(class, vendor+`\`) || strings.HasPrefix(class, `Symfony\Component\Uid\`) ||
		class == "DateTimeImmutable" || class == "DateTime" || class == "DateTimeZone" || class == "stdClass"
}

// Identify gives a new message its id, as a MessageIdStamp if stamped is set and otherwise as a header.
// Symfony's own inbox reads the stamp, but only an application that has the stamp's class can decode it.
func (e *Envelope) Identify(id string, stamped bool) {
	if stamped {
		e.add(messageIDStamp, field{"id", id})
	} else {
		e.SetMessageID(id)
	}
}

// Address marks a new message in an outbox for its target, with a stamp or else a note.
func (e *Envelope) Address(target string, stamped bool) {
	if stamped {
		e.add(outboxStamp, field{"transportName", target}, field{"senderStamps", emptyList{}})
	} else {
		e.headers.set(targetNote, target)
	}
}

// AddressHeaders returns what Address adds to a JSON message, as an object.
func AddressHeaders(target string, stamped bool) string {
	e := &Envelope{headers: &headers{}}
	e.codec, _ = newJSONCodec("", e.headers, stampHeaderPrefix)
	e.Address(target, stamped)
	return e.Headers()
}
