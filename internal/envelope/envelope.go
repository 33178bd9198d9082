// Package envelope reads and edits messages in Symfony Messenger's two
// encodings, PhpSerializer's and the JSON Serializer's. It does no I/O.
//
// An envelope keeps its encoding, and bytes that no edit touches stay as they were.
package envelope

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// Limits on one message.
const (
	MaxSize        = 64 << 20  // body and headers as stored
	MaxPayloadSize = 256 << 20 // with shared objects written out
	// maxItems bounds the number of a message's headers, and the number of stamps in those headers. Symfony writes only a few of each.
	maxItems = 10_000
)

// Encoding names a Symfony serializer.
type Encoding string

// The encodings that msgctl reads.
const (
	PHP    Encoding = "php"
	JSON   Encoding = "json"
	Opaque Encoding = "custom" // only the application can read it
)

const (
	typeHeader       = "type"
	idHeader         = "message_id"
	claimCheckHeader = "X-Symfony-Messenger-Claim-Check"
)

// Encoded is a message as stored. Headers is a JSON object, or "[]" when empty.
type Encoded struct {
	Body    string
	Headers string
}

// Envelope is a decoded message with its stamps.
type Envelope struct {
	headers   *headers
	codec     codec
	encoding  Encoding
	body      string
	restamped bool
	trust     trust
	inBase64  bool // the body is to be decoded, now that it has left its outbox
}

// codec is one encoding's view of a message. Stamp lists run oldest first.
type codec interface {
	messageType() string
	payload() ([]byte, error)
	stampClasses() []string
	stamps(class string) []stamp
	// setStamps replaces a class's list; an empty list removes the class.
	setStamps(class string, list []stamp)
	newStamp(class string, fields []field) stamp
	encodeBody() (string, error)
}

// CheckSize refuses a message of more than MaxSize bytes.
func CheckSize(size int) error {
	if size > MaxSize {
		return fmt.Errorf("the message has %d bytes, past the limit of %d MiB", size, MaxSize>>20)
	}
	return nil
}

// Decode reads a message. A "type" header means JSON; otherwise it is PHP.
// Errors never quote the body.
func Decode(m Encoded) (*Envelope, error) { return decode(m, false) }

func decode(m Encoded, opaque bool) (*Envelope, error) {
	if err := CheckSize(len(m.Body) + len(m.Headers)); err != nil {
		return nil, err
	}
	h, err := parseHeaders(m.Headers)
	if err != nil {
		return nil, err
	}
	if !isText(m.Body) || h.has(base64Note) {
		return nil, errors.New("the body is binary, which a failure transport's text column could not hold: have its serializer write text")
	}
	h.remove(postponementNotes...)
	if h.has(encodingNote) {
		return decodeForTarget(m.Body, h)
	}
	return decodeBody(m.Body, h, opaque)
}

func decodeBody(body string, h *headers, opaque bool) (_ *Envelope, err error) {
	e := &Envelope{headers: h, body: body}
	switch {
	case h.has(rawHeadersNote):
		return nil, errBadHeaders
	case opaque || len(h.withPrefix(opaqueStampPrefix)) > 0:
		e.encoding = Opaque
		e.codec, err = newJSONCodec(body, h, opaqueStampPrefix)
	case h.has(claimCheckHeader):
		return nil, errors.New("the message is a claim check, and its content is in the application's cache")
	case h.has(typeHeader):
		e.encoding = JSON
		e.codec, err = decodeJSON(body, h)
	default:
		e.encoding = PHP
		e.codec, err = decodePHP(body)
	}
	if err != nil {
		return nil, err
	}
	return e, nil
}

// isText reports whether PostgreSQL can store s in a text column.
func isText(s string) bool { return utf8.ValidString(s) && strings.IndexByte(s, 0) < 0 }

// Encode returns the message with the edits made so far, signed as a transport needs it.
func (e *Envelope) Encode(to Signing) (_ Encoded, err error) {
	body := e.body
	if e.restamped {
		body, err = e.codec.encodeBody()
		if err != nil {
			return Encoded{}, err
		}
	}
	if e.inBase64 {
		raw, err := base64.StdEncoding.DecodeString(body)
		if err != nil {
			return Encoded{}, errors.New("its body is not in base64, although its headers say so: dispatch it again")
		}
		body = string(raw)
	}
	// The stamps that msgctl adds to an opaque message are in headers that no signature covers, so they do not count as a change.
	if err := e.seal(body, e.headers, to, e.restamped && e.encoding != Opaque); err != nil {
		return Encoded{}, err
	}
	if len(e.headers.list) > maxItems {
		return Encoded{}, errTooManyHeaders
	}
	m := Encoded{Body: body, Headers: e.headers.String()}
	return m, CheckSize(len(m.Body) + len(m.Headers))
}

// Encoding returns the encoding that the message arrived in.
func (e *Envelope) Encoding() Encoding { return e.encoding }

// Type returns the message's class, or its serialized type name.
func (e *Envelope) Type() string { return e.codec.messageType() }

// Payload returns the JSON body, or a PHP object's properties as JSON.
func (e *Envelope) Payload() ([]byte, error) {
	if e.encoding == Opaque {
		return nil, errors.New("the message is in the application's own encoding, which only the bridge can read")
	}
	return e.codec.payload()
}

// Headers returns the headers as a JSON object, also when there are none.
func (e *Envelope) Headers() string {
	if len(e.headers.list) == 0 {
		return "{}"
	}
	return e.headers.String()
}

// MessageID returns the MessageIdStamp, else the message_id header, else "".
func (e *Envelope) MessageID() string {
	if id := e.last(messageIDStamp).text("id"); id != "" {
		return id
	}
	return e.headers.get(idHeader)
}

// SetMessageID writes the message_id header. It is not a stamp because
// Symfony before 8.2 would delete a message that has one.
func (e *Envelope) SetMessageID(id string) { e.headers.set(idHeader, id) }

// WithMessageID gives an id to a message that can be decoded and has none.
func (m Encoded) WithMessageID(id string) Encoded {
	if e, err := Decode(m); err == nil && e.MessageID() == "" {
		e.SetMessageID(id)
		m.Headers = e.headers.String()
	}
	return m
}

// WrapsUndecodable reports whether this is the exception that Symfony 8.1 and
// later store in place of a message that they could not decode.
func (e *Envelope) WrapsUndecodable() bool {
	return strings.EqualFold(e.Type(), messenger+`Exception\MessageDecodingFailedException`)
}

// WrappedType returns the type of the message inside such an exception, or "" if that cannot be read.
func (e *Envelope) WrappedType() string {
	var exception struct {
		EncodedEnvelope struct {
			Body    string
			Headers json.RawMessage
		}
	}
	payload, _ := e.Payload()
	_ = json.Unmarshal(payload, &exception)
	inner, err := Decode(Encoded{exception.EncodedEnvelope.Body, string(exception.EncodedEnvelope.Headers)})
	if err != nil {
		return ""
	}
	return inner.Type()
}

// WithDefaultType gives a type header to a JSON message that has none, as other systems send them.
func (m Encoded) WithDefaultType(name string) Encoded {
	if name == "" || !json.Valid([]byte(m.Body)) {
		return m
	}
	if h, err := parseHeaders(m.Headers); err == nil && h.get(typeHeader) == "" {
		h.set(typeHeader, name)
		m.Headers = h.String()
	}
	return m
}
