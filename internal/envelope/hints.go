package envelope

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"msgctl/internal/phpser"
)

const (
	amqpStamps      = messenger + `Bridge\Amqp\Transport\`
	sqsStamps       = messenger + `Bridge\AmazonSqs\Transport\`
	beanstalkStamps = messenger + `Bridge\Beanstalkd\Transport\`
)

// Hints is what a broker is told about a message beside its content. Each kind of broker reads only the fields that
// concern it. A failed message keeps its hints in a header, so their JSON form must never change.
type Hints struct {
	// Again is set if the message has been in this transport before. Queue is then the AMQP queue or the tube, if that is known.
	Again bool   `json:"-"`
	Queue string `json:"queue,omitempty"`

	RoutingKey *string `json:"routing_key,omitempty"`
	Priority   *int64  `json:"priority,omitempty"`
	// Attributes are AMQP's properties, by AmqpStamp's names. All but "headers" are scalars.
	Attributes map[string]json.RawMessage `json:"attributes,omitempty"`

	// For SQS.
	Group         string `json:"group,omitempty"`
	Deduplication string `json:"-"`
	Trace         string `json:"trace,omitempty"`
}

// Attribute returns a scalar attribute as text, or "".
func (h *Hints) Attribute(name string) string { return scalarText(h.Attributes[name]) }

// WithHints notes hints on a message that is leaving its broker.
func (m Encoded) WithHints(hints *Hints) Encoded {
	if h, err := parseHeaders(m.Headers); err == nil {
		note, _ := json.Marshal(hints)
		h.set(hintsNote, string(note))
		m.Headers = h.String()
	}
	return m
}

// NotedHints returns what WithHints noted, for sending the message back to its broker.
func (m Encoded) NotedHints() *Hints {
	hints := &Hints{Again: true}
	if h, err := parseHeaders(m.Headers); err == nil {
		_ = json.Unmarshal([]byte(h.get(hintsNote)), hints) // a message without the note has no hints
	}
	return hints
}

// SenderHints reads the stamps that are meant for a broker's sender: the
// sendable ones, and those that an OutboxStamp or the bundle's note carries.
func (e *Envelope) SenderHints() (*Hints, error) {
	hints := &Hints{}
	carried := e.last(outboxStamp).texts("senderStamps")
	if e.headers.has(senderStampsNote) && json.Unmarshal([]byte(e.headers.get(senderStampsNote)), &carried) != nil {
		return nil, fmt.Errorf("its header %s is not a map of stamps: dispatch it again", senderStampsNote)
	}
	for _, class := range slices.Sorted(maps.Keys(carried)) {
		raw, _ := base64.StdEncoding.DecodeString(carried[class])
		list, err := phpser.Parse(string(raw))
		if err != nil || list.Kind != phpser.Array || len(list.Entries) == 0 ||
			list.Entries[len(list.Entries)-1].Value.Resolve().Class() != class {
			return nil, fmt.Errorf("its OutboxStamp does not hold a list of %.200q under that name: dispatch it again", class)
		}
		if err := hints.read(list.Entries[len(list.Entries)-1].Value.Resolve()); err != nil {
			return nil, fmt.Errorf("its %s cannot be read: %w", class, err)
		}
	}
	for _, class := range []string{amqpStamps + "AmqpPriorityStamp", beanstalkStamps + "BeanstalkdPriorityStamp"} {
		if n, err := strconv.ParseInt(e.last(class).text("priority"), 10, 64); err == nil {
			hints.Priority = &n
		}
	}
	return hints, nil
}

// read takes the hints from one stamp. It ignores a stamp of the application's own, which only the application's senders understand.
func (h *Hints) read(object *phpser.Value) error {
	s := phpStamp{object}
	switch object.Class() {
	case amqpStamps + "AmqpStamp":
		if key := object.Property("routingKey"); key != nil && key.Kind != phpser.Null {
			h.RoutingKey = &key.Text
		}
		text, err := phpser.PropertiesJSON(object, MaxSize)
		var fields struct{ Attributes json.RawMessage }
		if err == nil && json.Unmarshal(text, &fields) == nil {
			_ = json.Unmarshal(fields.Attributes, &h.Attributes) // PHP writes an empty map as a list
		}
		if n, err := strconv.ParseInt(h.Attribute("priority"), 10, 64); err == nil && h.Priority == nil {
			h.Priority = &n
		}
		return err
	case sqsStamps + "AmazonSqsFifoStamp", sqsStamps + "AmazonSqsFairQueueStamp":
		h.Group, h.Deduplication = s.text("messageGroupId"), s.text("messageDeduplicationId")
	case sqsStamps + "AmazonSqsXrayTraceHeaderStamp":
		h.Trace = s.text("traceId")
	case amqpStamps + "AmqpPriorityStamp", beanstalkStamps + "BeanstalkdPriorityStamp":
		if n, err := strconv.ParseInt(s.text("priority"), 10, 64); err == nil {
			h.Priority = &n
		}
	case beanstalkStamps + "BeanstalkdTubeStamp":
		h.Queue = s.text("tube")
	}
	return nil
}
