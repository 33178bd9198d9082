package e2e

import (
	"fmt"
	"strings"
	"testing"

	"msgctl/internal/phpser"
)

// phpEnvelope wraps a serialized value as the one property of a message.
func phpEnvelope(value string) string {
	const class = `Symfony\Component\Messenger\Envelope`
	return phpser.AddSlashes(fmt.Appendf(nil,
		"O:36:\"%[1]s\":2:{s:44:\"\x00%[1]s\x00stamps\";a:0:{}s:45:\"\x00%[1]s\x00message\";O:1:\"A\":1:{s:1:\"v\";%[2]s}}", class, value))
}

// capped runs msgctl with 1 GB of memory.
func (p *project) capped(args ...string) *process {
	p.t.Helper()
	return p.launch("", "sh", append([]string{"-c", `ulimit -d 1000000 && exec "$@"`, "sh", tools.Fast}, args...)...).wait(0)
}

func TestMessagePastALimitIsSetAsideWholeUnderAMemoryCap(t *testing.T) {
	t.Parallel()
	// Each object holds the one before it twice. The first is the document's fifth value.
	doubling := `a:40:{i:0;O:1:"B":0:{}`
	for i := 1; i < 40; i++ {
		doubling += fmt.Sprintf(`i:%d;O:1:"B":2:{s:1:"a";r:%[2]d;s:1:"b";r:%[2]d;}`, i, max(5, 3*i))
	}
	quote := func(text string) string { return "$$" + text + "$$" }
	const typed = `'{"type":"A"}'`
	for _, c := range []struct{ name, limit, body, headers string }{
		{"body", "64 MiB", `'"' || repeat('x', 65 << 20) || '"'`, typed},
		{"headers", "64 MiB", `'{}'`, `'{"type":"A","x":"' || repeat('x', 200 << 20) || '"}'`},
		{"JSON depth", "512 levels", `repeat('[', 1 << 20) || repeat(']', 1 << 20)`, typed},
		{"PHP depth", "512 levels", quote(phpEnvelope(strings.Repeat("a:1:{i:0;", 600) + "N;" + strings.Repeat("}", 600))), `'[]'`},
		{"payload", "256 MiB", quote(phpEnvelope(doubling + "}")), `'[]'`},
		{"header count", "10000 headers", `'{}'`, `'{' || repeat('"a":1,', 1 << 20) || '"type":"A"}'`},
		{"count of large headers", "10000 headers", `'{}'`, `'{' || repeat('"a":1,', 10001) || '"x":"' || repeat('é', 30 << 20) || '","type":"A"}'`},
		{"stamp count", "10000 stamps", `'{}'`, `'{"type":"A","X-Message-Stamp-B":"[' || repeat('{},', 1 << 20) || '{}]"}'`},
	} {
		if isSlow := c.name == "payload" || c.name == "headers"; scaled(isSlow, false) {
			continue
		}
		t.Run(c.name, func(t *testing.T) {
			p := newProject(t, "")
			p.seed("async", 1, 2)
			p.exec("UPDATE messenger_messages SET body = " + c.body + ", headers = " + c.headers + " WHERE id = 1")
			body, headers := p.number("SELECT hashtext(body) FROM messenger_messages WHERE id = 1"), p.number("SELECT octet_length(headers) FROM messenger_messages WHERE id = 1")
			w := p.capped("consume", "async", "--until-empty", "--exec", "cat")
			equal(t, "handled", len(w.records()), 1)
			contains(t, w.stderr.String(), "limit of "+c.limit)
			contains(t, p.capped("failed:show", "--format=json").records()[0]["error"].(string), "limit of "+c.limit)

			id := fmt.Sprint(p.number("SELECT id FROM messenger_messages WHERE queue_name = 'failed.undecodable'"))
			p.capped("failed:retry", id, "--to=other", "--force")
			equal(t, "whole, with a message id at most", p.count(fmt.Sprintf("hashtext(body) = %d AND octet_length(headers) - %d BETWEEN 0 AND 50 AND queue_name = 'other'", body, headers)), 1)
		})
	}
}

func TestOversizedHeadersReachAnotherDatabaseWhole(t *testing.T) {
	t.Parallel()
	far := emptyProject(t)
	p := newProject(t, fmt.Sprintf(`{connections: {other: '%s'}, failure_transport: failed,
  transports: {async: 'doctrine://default?queue_name=async', failed: 'doctrine://other?queue_name=failed'}}`, server.URL(far.database)))
	p.seed("async", 1, 1)
	p.exec(`UPDATE messenger_messages SET headers = repeat('x', 65 << 20)`)
	p.capped("consume", "--all", "--until-empty", "--exec", "cat")
	equal(t, "rows", p.queues(), "")
	equal(t, "whole", far.count(`body = '{"n":1}' AND headers = repeat('x', 65 << 20) AND queue_name = 'failed.undecodable'`), 1)
}

func TestMessageThatARetryWouldTakePastTheLimitKeepsItsError(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.insert("async", "", `{"type":"A"}`)
	p.exec(`UPDATE messenger_messages SET body = '"' || repeat('x', (64 << 20) - 50) || '"'`)
	p.capped("consume", "async", "--until-empty", "--exec", "echo no such order >&2; exit 1")
	equal(t, "rows", p.queues(), "failed.undecodable=1")
	contains(t, p.failures()[0]["error"].(string), "limit of 64 MiB", "no such order")
}

func TestMessageThatAFailureWouldGiveTooManyHeadersKeepsItsError(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.insert("async", "{}", "{"+strings.Repeat(`"a":1,`, 9998)+`"type":"A"}`)
	p.ok("consume", "async", "--until-empty", "--exec", "echo no such order >&2; exit 65")
	equal(t, "rows", p.queues(), "failed.undecodable=1")
	contains(t, p.failures()[0]["error"].(string), "limit of 10000 headers", "no such order")
}
