package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// fail moves a queue's messages to the failure transport.
func (p *project) fail(queue, reason string) {
	p.t.Helper()
	p.ok("consume", queue, "-q", "--until-empty", "--worker", p.phpWorker(`$reply['result'] = 'fail'; $reply['error'] = "`+reason+`";`))
}

func TestMessageThatKeepsFailingStaysListed(t *testing.T) {
	t.Parallel()
	p := newProject(t, fastRetries)
	p.symfony("send", "async")
	p.fail("async", "first")
	for round := range 10 {
		handler := fmt.Sprintf("echo round %d >&2; exit %d", round, []int{1, 65}[round%2])
		if round < 7 {
			p.start("failed:retry", p.failures()[0]["id"].(string), "--force", "--handle", "--exec", handler).wait(2)
		} else {
			p.ok("failed:retry", "--all", "--force")
			p.ok("consume", "async", "--until-empty", "--exec", handler)
		}
		failures := p.failures()
		equal(t, "failures", len(failures), 1)
		equal(t, "original transport", failures[0]["original_transport"], any("async"))
		contains(t, failures[0]["error"].(string), fmt.Sprint("round ", round))
	}
	id := p.failures()[0]["id"].(string)
	contains(t, p.ok("failed:remove", id, "--force").all(), "Message with id "+id+" removed.")
	equal(t, "rows", p.queues(), "")
}

func TestRetryingNeverChasesItsOwnRows(t *testing.T) {
	t.Parallel()
	p := newProject(t, fastRetries)
	p.seed("async", 1, 3)
	p.fail("async", "boom")
	contains(t, p.start("failed:retry", "--all", "--handle", "--force", "--exec", "cat >> once; exit 1").wait(2).all(), "3 messages left in place", "still failing")
	equal(t, "attempts", len(p.lines("once")), 3)

	p.ok("consume", "failed", "--until-empty", "--exec", "cat >> again; exit 1")
	equal(t, "attempts, of the three that the strategy gives", len(p.lines("again")), 3*3)
	equal(t, "postponed by an hour", p.count("queue_name = 'failed' AND available_at > "+utcNow+" + interval '50 minutes'"), 3)
	equal(t, "listed", len(p.failures()), 3)
}

func TestRetryNeverGuessesAQueue(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.symfony("send", "mail=doctrine://default?queue_name=q1")
	p.drainInSymfony("mail=doctrine://default?queue_name=q1", "--handler=unrecoverable")
	p.seed("q2", 1, 1)
	p.fail("q2", "ours")

	contains(t, p.start("failed:retry", "--all", "--force").wait(2).all(), "1 message was requeued", `transport "mail"`, "pass --to")
	equal(t, "rows", p.queues(), "failed=1 q2=1")
	p.ok("failed:retry", "--all", "--force", "--to=q1")
	equal(t, "rows", p.queues(), "q1=1 q2=1")
}

func TestRetryNeverWritesAnEncodingThatSymfonyWouldDelete(t *testing.T) {
	t.Parallel()
	p := newProject(t, strings.Replace(fastRetries, "  async:\n", "  async:\n    serializer: messenger.transport.symfony_serializer\n", 1))
	p.symfony("send", "async")
	p.drainInSymfony("async", "--handler=unrecoverable")
	contains(t, p.start("failed:retry", "--all", "--force").wait(2).all(), "encoded as php")
	contains(t, p.start("consume", "async", "--exec", "true").wait(1).all(), "give both the same serializer")
	equal(t, "rows", p.queues(), "failed=1")
}

func TestClaimedFailuresAreLeftAlone(t *testing.T) {
	t.Parallel()
	p := newProject(t, fastRetries)
	p.seed("async", 1, 1)
	p.fail("async", "boom")
	p.exec("UPDATE messenger_messages SET delivered_at = " + utcNow)
	before := p.snapshot()
	for _, args := range [][]string{{"failed:remove"}, {"failed:retry"}, {"failed:retry", "--handle", "--exec=true"}} {
		contains(t, p.start(append(args, "--all", "--force")...).wait(2).all(), "a worker holds it")
	}
	equal(t, "rows", p.snapshot(), before)
}

func TestFailedCommandsSelectTheSameMessages(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.bulk = true
	p.seed("a", 1, 1500)
	p.seed("b", 1, 2)
	p.exec(`UPDATE messenger_messages SET headers = '{"type":"Mail"}' WHERE id % 500 = 0`)
	p.fail("a", "timeout $n")
	p.fail("b", "declined")
	p.insert("failed", "not a message", "[]") // has no failure time
	p.exec(`UPDATE messenger_messages SET headers = regexp_replace(headers, '\d{4}-\d\d-\d\dT[\d:]+', '2020-05-01T08:00:00') WHERE headers LIKE '%declined%'`)
	before := p.snapshot()

	for want, filter := range map[int][]string{
		3:    {"--class-filter=Mail"},
		111:  {"--error-filter=timeout 14"},
		1500: {"--original-transport=a", "--failed-after=-1 hour"},
		2:    {"--failed-after=2020-05-01 08:00", "--failed-before=2020-05-01T10:00:00+02:00"},
		1502: {"--failed-before=+1 day"},
		1001: {"--limit=1001"},
	} {
		status := 2 // no filter can judge the message that is none
		if strings.HasPrefix(filter[0], "--limit") {
			status = 0
		}
		shown := p.start(append([]string{"failed:show", "--all", "--format=json"}, filter...)...).wait(status).stdout.String()
		equal(t, fmt.Sprint(filter), len(splitLines(shown)), want)
		for _, command := range []string{"failed:retry", "failed:remove"} {
			lines := splitLines(p.start(append([]string{command, "--all", "--dry-run", "--format=json"}, filter...)...).wait(status).stdout.String())
			ids := map[any]bool{}
			for _, record := range parseLines(t, append(lines, splitLines(shown)...)) {
				ids[record["id"]] = true
			}
			equal(t, command+" selects as many", len(lines), want)
			equal(t, command+" selects the same", len(ids), want)
		}
	}
	equal(t, "rows after the dry runs", p.snapshot(), before)
	equal(t, "the default listing", len(p.ok("failed:show", "--format=json").records()), 50)
	contains(t, p.ok("failed:show", "--stats").all(), "timeout *", "1497", "(undecodable)")
	contains(t, p.start("failed:remove", "--error-filter=declined", "--force").wait(2).all(), "2 messages were removed.")
	contains(t, p.start("failed:retry", "--original-transport=a", "--force").wait(2).all(), "1500 messages were requeued.")
	equal(t, "rows", p.queues(), "a=1500 failed=1")
}

func TestRemoveAsksOnATerminal(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("async", 1, 2)
	p.fail("async", `\e[31mred`)
	onTerminal := func(answer string) *process {
		return p.launch(answer+"\n", "script", "-qec", tools.Msgctl+" failed:remove --all", "/dev/null")
	}
	contains(t, onTerminal("").wait(1).all(), `Delete for good 2 messages of "failed"? [y/N]`, `\x1b[31mred`)
	equal(t, "rows", p.queues(), "failed=2")
	onTerminal("y").wait(0)
	equal(t, "rows", p.queues(), "")
}

// Symfony deletes a failed message whose retries are used up, so we must not use them up.
func TestOurAttemptsOnAFailureLeaveSymfonysRetries(t *testing.T) {
	t.Parallel()
	p := newProject(t, strings.ReplaceAll(fastRetries, "max_retries: 2", "max_retries: 3"))
	p.symfony("send", "async")
	p.fail("async", "boom")
	for range 3 {
		p.start("failed:retry", "--all", "--force", "--handle", "--exec=false").wait(2)
	}
	p.symfony("failed-retry", p.failures()[0]["id"].(string), "--force", "--handler=throw")
	equal(t, "rows after --handle", p.queues(), "failed=1")

	p.makeDue()
	p.ok("consume", "failed", "--until-empty", "--exec=false")
	p.symfony("failed-retry", p.failures()[0]["id"].(string), "--force", "--handler=throw")
	equal(t, "rows after consume", p.queues(), "failed=1")

	p.start("failed:remove", "0"+p.failures()[0]["id"].(string), "--force").wait(2)
	equal(t, "rows after a misspelt id", p.queues(), "failed=1")
}
