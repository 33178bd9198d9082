package e2e

import (
	"crypto/rand"
	"fmt"
	"strings"
	"syscall"
	"testing"
)

// manyFailures has Symfony fail three messages in three ways on each of high, medium and low, and makes n copies in all.
func (p *project) manyFailures(n int) {
	for _, queue := range []string{"high", "medium", "low"} {
		p.symfony("send", queue, "--count=3", "--serializer=json")
		p.drainInSymfony(queue, "--handler=mixed", "--retries=0", "--serializer=json")
	}
	p.exec(`UPDATE messenger_messages SET headers = regexp_replace(headers, ',\\"flattenException\\":.*\}\]",("X-Message-Stamp-[^"]*SentToFailure)', '}]",\1')`)
	p.exec(`WITH originals AS (DELETE FROM messenger_messages RETURNING *)
		INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at)
		SELECT regexp_replace(body, '"n":\d+', '"n":' || n * 100 + id), regexp_replace(headers, '(order |orders\\+/|Customer )\d', '\1' || n), queue_name, created_at, available_at
		FROM generate_series(1, $1 / 9) n, originals ORDER BY n`, n)
}

func TestMassRetryKilledHalfwayLeavesEveryMessageInOnePlace(t *testing.T) {
	t.Parallel()
	total := scaled(18_000, 150_003)
	p := newProject(t, monitored)
	p.manyFailures(total)
	groups := p.ok("failed:show", "--stats", "--format=json").records()
	equal(t, "groups", len(groups), 3)
	equal(t, "a group", fmt.Sprintln(groups[0]["count"], groups[0]["error_class"], groups[0]["error"]), fmt.Sprintln(total/3, "DomainException", "Card declined for order *."))

	retry := []string{"failed:retry", "--error-filter=Idle timeout", "--force"}
	unlock := p.begin("SELECT FROM messenger_messages WHERE id IN (SELECT id FROM messenger_messages ORDER BY id OFFSET " + fmt.Sprint(total/2) + " LIMIT 9) FOR UPDATE")
	killed := p.start(retry...)
	eventually(t, "half are done", func() bool {
		return p.number("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'") > 0
	})
	killed.signal(syscall.SIGKILL).wait(-1)
	unlock()
	moved := p.count("queue_name <> 'failed'")
	equal(t, "some were moved", moved > 0 && moved < total/3, true)
	equal(t, "rows and different messages", column[int](p, "SELECT unnest(ARRAY[count(*), count(DISTINCT body)]) FROM messenger_messages"), []int{total, total})

	peak := p.ok(retry...).cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss
	t.Logf("%d failures, and at most %d KiB of memory", total, peak)
	equal(t, "rows", p.queues(), fmt.Sprintf("failed=%d high=%d low=%[2]d medium=%[2]d", 2*total/3, total/9))
	equal(t, "requeued rows that would not fail again", p.count("queue_name <> 'failed' AND headers LIKE '%SentToFailure%'"), 0)
}

func TestSpreadHasRetriesComeDueEvenly(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("async", 1, 40)
	p.fail("async", "boom")
	p.ok("failed:retry", "--limit=30", "--all", "--spread=30h", "--force")
	equal(t, "hours in which one is due", p.number("SELECT count(DISTINCT date_trunc('hour', available_at - created_at + '1 minute')) FROM messenger_messages WHERE queue_name = 'async'"), 30)
	equal(t, "due past the span", p.count("available_at - created_at > '30 hours'"), 0)
}

func TestConfirmationCoversOnlyWhatWasShown(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	p.seed("failed", 1, 5)
	asking := p.launch("", "sh", "-c", "{ until [ -e go ]; do sleep 0.02; done; echo y; } | script -qec '"+tools.Fast+" failed:remove --all --limit 2' /dev/null")
	eventually(t, "it asks", func() bool { return strings.Contains(asking.all(), "[y/N]") })
	p.exec("DELETE FROM messenger_messages WHERE id = 1")
	p.write("go", "")
	asking.wait(0)
	equal(t, "left", column[int](p, "SELECT id FROM messenger_messages ORDER BY 1"), []int{3, 4, 5})
}

func TestDetailShowsPayloadHistoryAndTrace(t *testing.T) {
	eachSerializer(t, func(t *testing.T, serializer string) {
		p := newProject(t, "")
		p.symfony("send", "async", serializer)
		p.symfony("consume", "async", serializer, "--limit=1", "--handler=throw", "--error=first", "--retry-delay=0")
		p.drainInSymfony("async", serializer, "--handler=unrecoverable", "--error=second")
		contains(t, p.ok("failed:show", p.failures()[0]["id"].(string)).all(), `"customerId": "customer-1"`, "earlier error: first", "failed at 20", "Exception: second", "peer.php:", "#0 ")
	})
}

func TestShowAndMoveKeepAMessageAsItIs(t *testing.T) {
	eachSerializer(t, func(t *testing.T, serializer string) {
		p := newProject(t, monitored)
		p.symfony("send", "high", serializer, "--count=2", "--class=email")
		p.symfony("send", "high", serializer, "--class=email", "--delay=9000000")
		p.symfony("send", "high", serializer)
		p.exec("UPDATE messenger_messages SET delivered_at = " + utcNow + " WHERE id = 2")
		before := p.snapshot()
		contains(t, p.ok("messenger:show", "high").all(), `4 messages pending in "high"`, "ready for", "in flight", "due in 2h")
		contains(t, p.ok("show", "high", "--stats").all(), `App\Message\SendEmail        3`)
		id := p.ok("show", "high", "1", "--format=json").records()[0]["message_id"]

		move := []string{"move", "high", `--class-filter=App\Message\SendEmail`, "--to=low"}
		contains(t, p.start(move...).wait(1).all(), "pass --force")
		contains(t, p.start(append(move, "--dry-run")...).wait(2).all(), "2 messages would be moved", "a worker holds it")
		contains(t, p.start("move", "high", "--all", "--to=failed", "--force").wait(1).all(), "is a failure transport")
		contains(t, p.start("move", "events", "--all", "--to=high", "--force").wait(1).all(), "is an outbox")
		equal(t, "rows", p.snapshot(), before)

		p.start(append(move, "--force")...).wait(2)
		equal(t, "rows", p.queues(), "high=2 low=2")
		equal(t, "still delayed", p.count("queue_name = 'low' AND available_at - created_at > '110 minutes'"), 1)
		p.ok("consume", "low", "--until-empty", "--exec=true")
		equal(t, "its entry", column[string](p, "SELECT consumer || ' ' || message_id FROM messenger_inbox"), []string{fmt.Sprint("high ", id)})
		p.makeDue()
		equal(t, "handled by Symfony", len(p.drainInSymfony("low", serializer)), 1)
	})
}

// screen runs a command in a terminal of 80 columns, and returns what that shows, with its colours, once it has the text.
func (p *project) screen(command, text string) (shown string) {
	p.t.Helper()
	socket := rand.Text()[:6] // the last server may still be on its way out
	tmux := func(args ...string) string {
		return p.launch("", "tmux", append([]string{"-u", "-f", "/dev/null", "-S", socket}, args...)...).wait(0).stdout.String()
	}
	p.setenv("PATH", tools.Dir+":/usr/bin:/bin")
	p.setenv("LANG", "C.UTF-8")
	tmux("new-session", "-d", "-x", "80", "-y", "40", command+"; sleep 100")
	defer tmux("kill-server")
	eventually(p.t, "the terminal shows "+text, func() bool {
		shown = tmux("capture-pane", "-p", "-e")
		return strings.Contains(shown, text)
	})
	return strings.TrimSpace(shown)
}

func TestTablesFitATerminalAndTextStaysText(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	queue := "\x1b[2J\n\u009b\u202e" + strings.Repeat("注文", 30)
	p.insert(queue, "{}", `{"type":"App\\`+strings.Repeat("Long", 20)+`\\SendEmail"}`)
	p.insert(queue, "{}", `{"type":"A"}`)
	p.ok("consume", queue, "--limit=1", "--worker", p.phpWorker(`$reply['result'] = 'fail'; $reply['error'] = "\e]0;x\x07".str_repeat('失敗', 60)."\nmore";`))

	// A line that did not fit would take two.
	for command, c := range map[string]struct {
		last  string
		lines int
	}{"stats": {"Load", 5}, "failed:show": {"SendEmail", 3}, "failed:show --stats": {"SendEmail", 2}} {
		shown := p.screen("msgctl "+command+" 2>/dev/null", c.last)
		equal(t, "lines of\n"+shown, strings.Count(shown, "\n")+1, c.lines)
		contains(t, shown, `\x1b`, "…")
	}
	contains(t, p.screen("msgctl stats --watch 0.1 --max-count 0", "████"), "Empty in", "\x1b[31m")
	equal(t, "has colour", strings.Contains(p.screen("NO_COLOR=1 msgctl stats --max-count 0", "past the limit"), "\x1b"), false)

	for _, command := range []string{"stats --watch=0.1", "stats --format=json", "stats --format=prometheus", "failed:show", "doctor", "config"} {
		piped := p.launch("", "bash", "-o", "pipefail", "-c", "msgctl "+command+" | head -n 16").wait(0).all()
		equal(t, "has an escape code", strings.ContainsAny(piped, "\x1b\u009b\u202e"), false)
	}
}
