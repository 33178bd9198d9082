package envelope

import (
	"encoding/json"
	"strings"
)

// keyNote has the field of a message's key, and the key that the message had at its first attempt. A handler may change that field.
const keyNote = "X-Msgctl-Key"

// NotedKey returns the key that WithKey has noted, if it came from this field.
func (e *Envelope) NotedKey(field string) (key string, noted bool) {
	var note [2]string
	if !e.headers.has(keyNote) || json.Unmarshal([]byte(e.headers.get(keyNote)), &note) != nil {
		return "", false
	}
	return note[1], note[0] == field
}

// WithKey returns the message with its key noted. A message that has no room for the note is returned unchanged.
func (m Encoded) WithKey(field, key string) Encoded {
	h, ok := m.headersWithRoom()
	if !ok {
		return m
	}
	note, _ := json.Marshal([2]string{field, key})
	h.set(keyNote, string(note))
	return Encoded{Body: m.Body, Headers: h.String()}
}

// forgetKeyIn drops the note of a key that comes from this field, or from one that contains it or is inside it.
func (e *Envelope) forgetKeyIn(field string) {
	var note [2]string
	_ = json.Unmarshal([]byte(e.headers.get(keyNote)), &note)
	if strings.HasPrefix(note[0]+".", field+".") || strings.HasPrefix(field, note[0]+".") {
		e.headers.remove(keyNote)
	}
}
