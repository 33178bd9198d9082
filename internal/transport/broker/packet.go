package broker

import (
	"encoding/json"
	"unicode/utf8"

	"msgctl/internal/envelope"
	"msgctl/internal/phpser"
	"msgctl/internal/transport"
)

// Pack writes a message as the JSON object that Symfony stores in Redis and Beanstalkd.
func Pack(m envelope.Encoded) (string, error) {
	if !utf8.ValidString(m.Body) || !json.Valid([]byte(m.Headers)) {
		return "", Refused("the body is not UTF-8 or the headers are not JSON, " +
			"so it cannot be stored there: send it to another kind of transport")
	}
	out := phpser.AppendJSONString(append(make([]byte, 0, len(m.Body)*3/2+len(m.Headers)), `{"body":`...), m.Body)
	return string(append(append(append(out, `,"headers":`...), m.Headers...), '}')), nil
}

// Unpack reads it. Anything else becomes the body, to be set aside.
func Unpack(id, text string, receipt transport.Receipt) *transport.Message {
	m := &transport.Message{
		ID: id, Encoded: envelope.Encoded{Body: text, Headers: "[]"}, Hints: &envelope.Hints{Again: true}, Receipt: receipt,
	}
	packet := struct {
		Body    *string
		Headers json.RawMessage
	}{Headers: []byte("[]")}
	if json.Unmarshal([]byte(text), &packet) == nil && packet.Body != nil {
		m.Body, m.Headers = *packet.Body, string(packet.Headers)
	}
	m.Size = len(m.Body) + len(m.Headers)
	return m
}

// Anonymous is embedded in a receipt. A broker has nothing that would identify a message through a retry.
type Anonymous struct{}

// Fingerprint implements transport.Receipt.
func (Anonymous) Fingerprint(string) string { return "" }
