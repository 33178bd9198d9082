package amqp

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	rabbit "github.com/rabbitmq/amqp091-go"

	"msgctl/internal/envelope"
	"msgctl/internal/transport"
	"msgctl/internal/transport/broker"
)

const (
	contentType   = "Content-Type"
	deliveryCount = "x-delivery-count" // of a quorum queue
	maxShort      = 255                // bytes of a name, a key or a property
)

// properties gives the fields of a publishing that AmqpStamp's text attributes set.
func properties(p *rabbit.Publishing) map[string]*string {
	return map[string]*string{
		"content_type": &p.ContentType, "content_encoding": &p.ContentEncoding,
		"app_id": &p.AppId, "message_id": &p.MessageId, "user_id": &p.UserId,
		"expiration": &p.Expiration, "type": &p.Type, "reply_to": &p.ReplyTo, "correlation_id": &p.CorrelationId,
	}
}

// publishing matches Symfony's AmqpSender, except that it is always persistent.
func publishing(m envelope.Encoded, hints *envelope.Hints) (p rabbit.Publishing, size int, err error) {
	own, err := m.HeaderMap()
	if err != nil {
		return p, 0, broker.Refused("%v: mend the message", err)
	}
	var headers map[string]json.RawMessage
	if given := hints.Attributes["headers"]; given != nil && json.Unmarshal(given, &headers) == nil && headers != nil {
		maps.Copy(headers, own)
	} else {
		headers = own
	}
	p = rabbit.Publishing{
		Body: []byte(m.Body), DeliveryMode: rabbit.Persistent, Timestamp: time.Now(), Headers: make(rabbit.Table, len(headers)),
	}
	for name, raw := range headers {
		var value any
		dec := json.NewDecoder(bytes.NewReader(raw))
		dec.UseNumber()
		size += len(name) + 5*len(raw)/4 + 16
		if dec.Decode(&value) != nil || len(name) > maxShort {
			return p, 0, broker.Refused("the name of the header %.50q is past AMQP's limit of %d bytes: shorten it", name, maxShort)
		}
		p.Headers[name] = field(value)
	}
	p.ContentType, _ = p.Headers[contentType].(string)
	delete(p.Headers, contentType)
	for name, property := range properties(&p) {
		*property = cmp.Or(hints.Attribute(name), *property)
		if len(*property) > maxShort {
			return p, 0, broker.Refused("its %s is past AMQP's limit of %d bytes: shorten it", name, maxShort)
		}
		size += len(*property)
	}
	p.ContentType = cmp.Or(p.ContentType, "text/plain")
	if seconds, err := strconv.ParseInt(hints.Attribute("timestamp"), 10, 64); err == nil {
		p.Timestamp = time.Unix(seconds, 0)
	}
	if hints.Priority != nil {
		p.Priority = uint8(max(0, min(*hints.Priority, 255)))
	}
	return p, size, nil
}

// field turns a value of JSON or of the settings into one of a field table.
func field(value any) any {
	switch v := value.(type) {
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return n
		}
		f, _ := v.Float64()
		return f
	case map[string]any:
		return table(v)
	case []any:
		list := make([]any, len(v))
		for i, item := range v {
			list[i] = field(item)
		}
		return list
	default:
		return v
	}
}

func table(values map[string]any) rabbit.Table {
	t := make(rabbit.Table, len(values))
	for name, value := range values {
		t[name] = field(value)
	}
	return t
}

// receipt is a delivery, which only its channel can settle.
type receipt struct {
	broker.Anonymous
	channel  *channel
	tag      uint64
	settled  bool
	rejected bool
	// redeliveries is as a quorum queue has counted them.
	redeliveries int64
}

func received(ch *channel, queue string, d *rabbit.Delivery) *transport.Message {
	hints := &envelope.Hints{Again: true, Queue: queue, Attributes: map[string]json.RawMessage{}}
	// Left out are user_id, which only its own user may send, and expiration, which would end a retry's delay early.
	for name, value := range properties(&rabbit.Publishing{
		ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, AppId: d.AppId,
		MessageId: d.MessageId, Type: d.Type, ReplyTo: d.ReplyTo, CorrelationId: d.CorrelationId,
	}) {
		if *value != "" {
			hints.Attributes[name], _ = json.Marshal(*value)
		}
	}
	if !d.Timestamp.IsZero() {
		hints.Attributes["timestamp"], _ = json.Marshal(d.Timestamp.Unix())
	}
	if d.Priority > 0 {
		hints.Priority = new(int64(d.Priority))
	}
	headers := map[string]json.RawMessage{}
	for name, value := range d.Headers {
		// These headers are left out because the broker acts on them. It would copy a retry to other queues, or drop it as part of a cycle.
		brokers := name == "CC" || name == deliveryCount || name == "x-acquired-count" ||
			strings.HasPrefix(name, "x-") && strings.Contains(name, "-death")
		if raw, isBytes := value.([]byte); isBytes {
			value = string(raw)
		}
		if text, err := json.Marshal(value); err == nil && !brokers {
			headers[name] = text
		}
	}
	if headers["type"] != nil && d.ContentType != "" {
		headers[contentType] = hints.Attributes["content_type"]
	}
	text, _ := json.Marshal(headers)
	redeliveries, _ := strconv.ParseInt(fmt.Sprint(d.Headers[deliveryCount]), 10, 64)
	return &transport.Message{
		ID: strconv.FormatUint(d.DeliveryTag, 10), Encoded: envelope.Encoded{Body: string(d.Body), Headers: string(text)},
		Size: len(d.Body) + len(text), Hints: hints, Receipt: &receipt{channel: ch, tag: d.DeliveryTag, redeliveries: redeliveries},
		Delivery: transport.Delivery{NearLimit: d.Redelivered && d.Headers[deliveryCount] != nil, Via: via(queue, d)},
	}
}

func via(queue string, d *rabbit.Delivery) *transport.Via {
	all := map[string]any{
		"routingKey": d.RoutingKey, "exchangeName": d.Exchange, "deliveryTag": d.DeliveryTag,
		"deliveryMode": d.DeliveryMode, "priority": d.Priority,
		"contentType": d.ContentType, "contentEncoding": d.ContentEncoding, "correlationId": d.CorrelationId, "replyTo": d.ReplyTo,
		"expiration": d.Expiration, "messageId": d.MessageId, "type": d.Type, "userId": d.UserId, "appId": d.AppId,
	}
	if !d.Timestamp.IsZero() {
		all["timestamp"] = d.Timestamp.Unix()
	}
	maps.DeleteFunc(all, func(name string, value any) bool { return value == "" && name != "exchangeName" })
	return &transport.Via{Kind: "amqp", ID: d.MessageId, Queue: queue, Properties: all}
}
