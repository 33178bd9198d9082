package failed

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"slices"
	"time"
	"unicode/utf8"

	"msgctl/internal/config"
	"msgctl/internal/envelope"
)

// exported is one line of an export. Its form is public, and every later release must read it.
type exported struct {
	Transport   string  `json:"transport"`
	Queue       string  `json:"queue,omitempty"`
	SetAside    bool    `json:"set_aside,omitempty"`
	Undecodable bool    `json:"undecodable,omitempty"`
	ID          string  `json:"id,omitempty"`
	MessageID   string  `json:"message_id,omitempty"`
	CreatedAt   string  `json:"created_at,omitempty"`
	AvailableAt string  `json:"available_at,omitempty"`
	Headers     *string `json:"headers"` // as text, so that no byte changes
	Body        *string `json:"body"`
}

func (e *Entry) exportLine() []byte {
	line := exported{Transport: e.queue.owner.Name, SetAside: e.SetAside, ID: e.ID, MessageID: e.MessageID, Headers: &e.Headers, Body: &e.Body}
	if created, available, _ := e.Times(); e.queue.settings.Broker == nil {
		line.CreatedAt, line.AvailableAt = created.Format(time.RFC3339Nano), available.Format(time.RFC3339Nano)
		line.Queue = e.queue.settings.Queue.Name
	}
	line.Undecodable = !e.SetAside && readable(e.Encoded, e.queue.owner) != nil
	var out bytes.Buffer
	enc := json.NewEncoder(&out)
	enc.SetEscapeHTML(false)
	_ = enc.Encode(line) // it has only text
	return out.Bytes()
}

// readable reports why a transport's workers could not read a message, as far as msgctl can tell.
func readable(m envelope.Encoded, t *config.Transport) error {
	if t.Opaque {
		return nil
	}
	e, err := envelope.Decode(m.WithDefaultType(t.DefaultType))
	if err != nil || len(t.Signing.Secrets) == 0 {
		return err
	}
	return e.Verify(envelope.Signing{Secrets: t.Signing.Secrets})
}

// exportable returns the entries that can be exported without loss, and reports the others as left in place.
func (r *Report) exportable(entries []*Entry) []*Entry {
	return slices.DeleteFunc(entries, func(e *Entry) bool {
		unfit := e.Oversized() || !utf8.ValidString(e.Body) || !utf8.ValidString(e.Headers)
		if unfit {
			r.stay(e, "it is past the limit of 64 MiB or is not text, so it cannot be exported: save it with the server's own tools")
		}
		return unfit
	})
}

// Export writes a line for each of the cursor's messages, and changes nothing.
func Export(ctx context.Context, c *Cursor, out io.Writer, report *Report) error {
	return c.Each(ctx, func(entries []*Entry) error {
		var page []byte
		for _, e := range report.exportable(entries) {
			page, report.DoneCount = append(page, e.exportLine()...), report.DoneCount+1
		}
		_, err := out.Write(page)
		return err
	})
}
