package envelope

import (
	"slices"
	"strconv"
	"strings"
)

// SkimTarget finds an outbox message's target in a fraction of the time that Decode takes. It reports false unless the message is
// in PHP's encoding and has never been retried, failed or postponed. If the message has an OutboxStamp, the result is
// that stamp's target. If it has none, the result is "", or else the target of such a stamp inside its payload.
func (m Encoded) SkimTarget() (target string, ok bool) {
	mentions := func(class string) bool { return strings.Contains(m.Body, class[len(messenger+`Stamp\`):]) }
	if m.Headers != "[]" || !strings.HasPrefix(m.Body, "O:") ||
		slices.ContainsFunc([]string{redeliveryStamp, errorDetailsStamp, sentToFailureStamp}, mentions) {
		return "", false
	} else if !mentions(outboxStamp) {
		return "", true
	}
	const property, quote = "transportName", `\"`
	_, rest, _ := strings.Cut(m.Body, property)
	rest, isText := strings.CutPrefix(rest, quote+";s:")
	length, rest, _ := strings.Cut(rest, ":"+quote)
	target, rest, _ = strings.Cut(rest, quote+";")
	if !isText || length != strconv.Itoa(len(target)) || target == "" || strings.Contains(target, `\`) || strings.Contains(rest, property) {
		return "", false
	}
	return target, true
}
