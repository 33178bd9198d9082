package process

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"msgctl/internal/envelope"
	"msgctl/internal/handler"
	"msgctl/internal/phpser"
)

// AppendRecord encodes the small fields of a record as a line of JSON, and adds the message to them.
// The message does not go through encoding/json, which would copy it several times.
func AppendRecord(to []byte, r *handler.Request, fields any) ([]byte, error) {
	body := r.Message.Body
	escapes := strings.Count(body, `"`) + strings.Count(body, `\`)
	line := bytes.NewBuffer(slices.Grow(to, 512+len(r.Payload)+len(r.Headers)+len(body)+escapes))
	enc := json.NewEncoder(line)
	enc.SetEscapeHTML(false)
	err := enc.Encode(fields)
	if err != nil {
		return nil, err
	}
	line.Truncate(line.Len() - len("}\n"))
	addJSON := func(name string, value []byte, isCompact bool) {
		line.WriteString(name)
		if isCompact {
			line.Write(value)
		} else {
			err = cmp.Or(err, json.Compact(line, value))
		}
	}
	addText := func(name, value string) {
		line.Write(phpser.AppendJSONText(append(line.AvailableBuffer(), name...), value))
	}
	if r.Payload != nil {
		addJSON(`,"payload":`, r.Payload, r.Encoding == envelope.PHP)
	}
	addText(`,"body":`, body)
	addJSON(`,"headers":`, []byte(r.Headers), !strings.ContainsAny(r.Headers, " \t\r\n"))
	if r.Trace.Parent != "" {
		addText(`,"traceparent":`, r.Trace.Parent)
	}
	if r.Trace.State != "" {
		addText(`,"tracestate":`, strings.ToValidUTF8(r.Trace.State, ""))
	}
	line.WriteString("}\n")
	return line.Bytes(), err
}

// Unwritable returns the result for a message that AppendRecord could not encode.
func Unwritable(err error) handler.Result {
	return handler.Failure(handler.Fail, handler.RefusedClass, "write the record: %v", err)
}
