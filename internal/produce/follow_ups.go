package produce

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/google/uuid"

	"msgctl/internal/config"
)

// AddFollowUps adds the messages in the dispatch list of a worker's reply. If the parent message has an
// id, each follow-up's id is derived from that id and from the follow-up's content. Handling the parent
// again then gives the same ids, which an inbox recognises as duplicates.
func (b *Batch) AddFollowUps(list json.RawMessage, parentTransport, parentID string) error {
	dec := json.NewDecoder(bytes.NewReader(list))
	dec.DisallowUnknownFields()
	if open, _ := dec.Token(); open != json.Delim('[') {
		return errors.New("dispatch is not a list: give one of {type, payload, transport, delay_ms}")
	}
	for n := 1; dec.More(); n++ {
		entry := struct {
			Type, Transport string
			Payload         json.RawMessage
			DelayMS         float64 `json:"delay_ms"`
		}{Payload: []byte("{}")}
		if err := dec.Decode(&entry); err != nil {
			return fmt.Errorf("dispatch entry %d is not of the form {type, payload, transport, delay_ms}: %s",
				n, strings.TrimPrefix(err.Error(), "json: "))
		}
		m := Message{Type: entry.Type, Payload: entry.Payload, Transport: entry.Transport, Delay: config.Milliseconds(entry.DelayMS)}
		if parentID != "" {
			m.ID = uuid.NewSHA1(uuid.Nil, fmt.Appendf(nil, "%q %q %d %q %s", parentTransport, parentID, n, m.Type, m.Payload)).String()
		}
		if _, err := b.Add(m); err != nil {
			return fmt.Errorf("dispatch entry %d: %w", n, err)
		}
	}
	return nil
}
