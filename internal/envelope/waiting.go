package envelope

import (
	"encoding/base64"
	"encoding/json"
	"errors"
)

// waitingNote is on a broker's message while it waits in PostgreSQL.
const waitingNote = "X-Msgctl-Waiting"

// waiting is what is needed to send a waiting message back to its broker. It is stored, so its JSON form must never change.
type waiting struct {
	Hints         *Hints  `json:"hints"`
	Again         bool    `json:"again,omitempty"`
	Deduplication string  `json:"deduplication,omitempty"`
	Base64        bool    `json:"base64,omitempty"`
	RawHeaders    *string `json:"raw_headers,omitempty"` // if they could not take the note
}

// ToWaiting returns a broker's message as a row, from which FromWaiting gives it back.
// With ascii, a database of any encoding can store it.
func ToWaiting(m Encoded, hints *Hints, ascii bool) Encoded {
	note := waiting{Hints: hints, Again: hints.Again, Deduplication: hints.Deduplication}
	h, err := parseHeaders(m.Headers)
	if err != nil || len(h.list) >= maxItems {
		h, note.RawHeaders = &headers{}, &m.Headers
	}
	body := m.Body
	note.Base64 = !isText(body) || ascii && !isASCII(body)
	if note.Base64 {
		body = base64.StdEncoding.EncodeToString([]byte(body))
	}
	text, _ := json.Marshal(note)
	h.set(waitingNote, string(text))
	return Encoded{Body: body, Headers: JSONInASCII(h.String())}
}

// FromWaiting undoes ToWaiting.
func FromWaiting(row Encoded) (Encoded, *Hints, error) {
	var note waiting
	h, err := parseHeaders(row.Headers)
	if err != nil || json.Unmarshal([]byte(h.get(waitingNote)), &note) != nil || note.Hints == nil {
		return row, nil, errors.New("its " + waitingNote + " header is missing or was changed")
	}
	h.remove(waitingNote)
	m := Encoded{Body: row.Body, Headers: h.String()}
	if note.RawHeaders != nil {
		m.Headers = *note.RawHeaders
	}
	if note.Base64 {
		raw, err := base64.StdEncoding.DecodeString(row.Body)
		if err != nil {
			return row, nil, errors.New("its body should be base64, and is not")
		}
		m.Body = string(raw)
	}
	note.Hints.Again, note.Hints.Deduplication = note.Again, note.Deduplication
	return m, note.Hints, nil
}
