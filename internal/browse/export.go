package browse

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
	"msgctl/internal/phpser"
)

// Exported is one line of an export. Its form is public, and every later release must read it.
type Exported struct {
	Transport   string  `json:"transport"`
	Queue       string  `json:"queue,omitempty"`
	SetAside    bool    `json:"set_aside,omitempty"`
	Undecodable bool    `json:"undecodable,omitempty"`
	ID          string  `json:"id,omitempty"`
	MessageID   string  `json:"message_id,omitempty"`
	CreatedAt   string  `json:"created_at,omitempty"`
	AvailableAt string  `json:"available_at,omitempty"`
	Headers     *string `json:"headers"` // as text, so that no byte changes
	Body        *string `json:"body,omitempty"`
}

// AppendExportLine appends the line of an entry that is Exportable.
func (e *Entry) AppendExportLine(page []byte) []byte {
	line := Exported{Transport: e.Queue.owner.Name, SetAside: e.SetAside, ID: e.ID, MessageID: e.MessageID, Headers: &e.Headers}
	created, available, _ := e.Times()
	if e.Queue.Settings.Broker == nil {
		line.CreatedAt, line.AvailableAt = created.Format(time.RFC3339Nano), available.Format(time.RFC3339Nano)
		line.Queue = e.Queue.Settings.Queue.Name
	}
	isKnownReadable := e.Envelope != nil && e.Envelope.Encoding() != envelope.Opaque && len(e.Queue.owner.Signing.Secrets) == 0
	line.Undecodable = !e.SetAside && !isKnownReadable && Readable(e.Encoded, e.Queue.owner) != nil
	out := bytes.NewBuffer(page)
	enc := json.NewEncoder(out)
	enc.SetEscapeHTML(false)
	_ = enc.Encode(line) // it has only text
	// The body is added apart, because the encoder is slow on the many backslashes of a PHP body.
	page = bytes.TrimSuffix(out.Bytes(), []byte("}\n"))
	page = append(page, `,"body":`...)
	page = phpser.AppendJSONText(page, e.Body)
	return append(page, "}\n"...)
}

// Readable reports why a transport's workers could not read a message, as far as msgctl can tell.
func Readable(m envelope.Encoded, t *config.Transport) error {
	if t.Opaque {
		return nil
	}
	e, err := envelope.Decode(m.WithDefaultType(t.DefaultType))
	if err != nil || len(t.Signing.Secrets) == 0 {
		return err
	}
	return e.Verify(envelope.Signing{Secrets: t.Signing.Secrets})
}

// Exportable returns the entries that can be exported without loss. It passes each of the others to skip, with the reason.
func Exportable(entries []*Entry, skip func(*Entry, string)) []*Entry {
	return slices.DeleteFunc(entries, func(e *Entry) bool {
		unfit := e.Oversized() || !utf8.ValidString(e.Body) || !utf8.ValidString(e.Headers)
		if unfit {
			skip(e, "it is past the limit of 64 MiB or is not text, so it cannot be exported: save it with the server's own tools")
		}
		return unfit
	})
}

// Export writes a line for each of the cursor's messages, and returns how many. skip is as in Exportable.
func Export(ctx context.Context, c *Cursor, out io.Writer, skip func(*Entry, string)) (count int, err error) {
	var page []byte
	err = c.Each(ctx, func(entries []*Entry) error {
		page = page[:0]
		for _, e := range Exportable(entries, skip) {
			page = e.AppendExportLine(page)
			count++
		}
		_, err := out.Write(page)
		return err
	})
	return count, err
}
