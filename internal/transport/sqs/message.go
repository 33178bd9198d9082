package sqs

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"msgctl/internal/envelope"
	"msgctl/internal/transport"
	"msgctl/internal/transport/broker"
)

const (
	// bundleAttribute holds, as JSON, the headers that cannot be attributes.
	bundleAttribute = "X-Symfony-Messenger"
	// dueHeader holds the Unix time before which a retry must not run. Only messages from msgctl's first release have it.
	dueHeader = "X-Msgctl-Due"
	// defaultGroup is Symfony's.
	defaultGroup = `Symfony\Component\Messenger\Bridge\AmazonSqs\Transport\Connection::send`
	traceName    = string(types.MessageSystemAttributeNameAWSTraceHeader)
)

var (
	attributeName = regexp.MustCompile(`^[\w-]+(?:\.[\w-]+)*$`)
	reservedName  = regexp.MustCompile(`(?i)^(?:aws\.|amazon\.|` + bundleAttribute + `$)`)
	stringType    = aws.String("String")
)

// isAllowed reports whether SQS takes every character.
func isAllowed(text string) bool {
	return text != "" && utf8.ValidString(text) &&
		!strings.ContainsFunc(text, func(r rune) bool { return r < ' ' && r != '\t' && r != '\n' && r != '\r' || r == 0xfffe || r == 0xffff })
}

// identifier returns a text as the id of a group or a deduplication, which has up to 128 letters, digits and punctuation marks of ASCII.
func identifier(text string) string {
	if len(text) > 128 || strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return fmt.Sprintf("%x", sha256.Sum256([]byte(text)))
	}
	return text
}

// entry matches Symfony's AmazonSqsSender, except that it refuses what that would change.
func (d *Driver) entry(m transport.Outgoing) (e types.SendMessageBatchRequestEntry, size int, err error) {
	hints := cmp.Or(m.Hints, &envelope.Hints{})
	headers, err := m.HeaderMap()
	if err != nil {
		return e, 0, broker.Refused("%v: mend the message", err)
	}
	if !isAllowed(m.Body) {
		if !strings.HasPrefix(m.Body, "O:") || headers["type"] != nil || headers["Body-Sign"] != nil {
			return e, 0, broker.Refused("the body is empty or holds a character that SQS forbids: escape it, or send it to another transport")
		}
		m.Body = base64.StdEncoding.EncodeToString([]byte(m.Body)) // which PhpSerializer undoes
	}
	e.MessageBody = &m.Body
	if d.settings.FIFO() {
		sum := sha256.Sum256([]byte(m.Body + m.Headers))
		e.MessageGroupId = new(cmp.Or(identifier(hints.Group), defaultGroup))
		e.MessageDeduplicationId = new(cmp.Or(identifier(hints.Deduplication), hex.EncodeToString(sum[:])))
		if hints.Again { // it must not pass for a duplicate of itself
			e.MessageDeduplicationId = new(rand.Text())
		}
	} else {
		e.MessageGroupId = optional(identifier(hints.Group))
	}
	if longest := LongestDelay(d.settings); m.Delay > longest {
		return e, 0, broker.Refused("the delay is past this queue's limit of %v: start a msgctl worker for it, or serve the delay in an outbox",
			longest)
	}
	// As in Symfony, the queue's own delay applies to a new message, and not to one that comes round again.
	e.DelaySeconds = int32(broker.Seconds(m.Delay))
	if e.DelaySeconds == 0 && hints.Again && !d.settings.FIFO() {
		e.DelaySeconds = noDelay
	}
	if hints.Trace != "" {
		e.MessageSystemAttributes = map[string]types.MessageSystemAttributeValue{traceName: {DataType: stringType, StringValue: &hints.Trace}}
	}
	e.MessageAttributes, size = attributes(headers), len(m.Body)
	for name, value := range e.MessageAttributes {
		size += len(name) + len(*value.DataType) + len(*value.StringValue)
	}
	if size > maxSize {
		return e, 0, broker.Refused("the message has %d bytes, past SQS's limit of 1 MiB: send a reference to the data", size)
	}
	return e, size, nil
}

// attributes turns headers into message attributes. Headers that cannot be
// attributes, or that would pass the limit of ten, go together into bundleAttribute.
func attributes(headers map[string]json.RawMessage) map[string]types.MessageAttributeValue {
	all := map[string]types.MessageAttributeValue{}
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		var text string
		if json.Unmarshal(headers[name], &text) == nil && isAllowed(text) && len(all) < maxAttributes-1 &&
			len(name) <= 256 && attributeName.MatchString(name) && !reservedName.MatchString(name) {
			all[name] = types.MessageAttributeValue{DataType: stringType, StringValue: &text}
			delete(headers, name)
		}
	}
	if len(headers) > 0 {
		bundle, _ := json.Marshal(headers)
		all[bundleAttribute] = types.MessageAttributeValue{DataType: stringType, StringValue: new(string(bundle))}
	}
	return all
}

// receipt is the handle of one receive. The claim lasts for as long as the message stays hidden.
type receipt struct {
	broker.Anonymous
	handle *string
}

// received also returns how long the message has yet to wait.
func received(raw types.Message) (*transport.Message, time.Duration) {
	var headers map[string]json.RawMessage
	if json.Unmarshal([]byte(aws.ToString(raw.MessageAttributes[bundleAttribute].StringValue)), &headers) != nil || headers == nil {
		headers = map[string]json.RawMessage{}
	}
	for name, value := range raw.MessageAttributes {
		if name != bundleAttribute && value.StringValue != nil {
			headers[name], _ = json.Marshal(*value.StringValue)
		}
	}
	due, _ := strconv.ParseInt(strings.Trim(string(headers[dueHeader]), `"`), 10, 64)
	delete(headers, dueHeader)
	text, _ := json.Marshal(headers)
	m := &transport.Message{
		ID: aws.ToString(raw.MessageId), Encoded: envelope.Encoded{
			Body: aws.ToString(raw.Body), Headers: string(text),
		}, Receipt: &receipt{handle: raw.ReceiptHandle},
		Hints: &envelope.Hints{
			Again: true, Group: raw.Attributes[string(types.MessageSystemAttributeNameMessageGroupId)], Trace: raw.Attributes[traceName],
		},
	}
	m.Size = len(m.Body) + len(m.Headers)
	m.Via = &transport.Via{Kind: "sqs", ID: aws.ToString(raw.ReceiptHandle)}
	return m, time.Until(time.Unix(due, 0))
}
