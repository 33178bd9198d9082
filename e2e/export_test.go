package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func (p *project) importing(input string, flags ...string) *process {
	return p.launch(input, tools.Fast, append([]string{"import"}, flags...)...)
}

func (p *project) messageIDs(queue string) (ids []any) {
	for _, r := range p.ok("show", queue, "--all", "--format=json").records() {
		ids = append(ids, r["message_id"])
	}
	return ids
}

func TestExportRemoveAndImportGiveBackEveryFixture(t *testing.T) {
	t.Parallel()
	p := newProject(t, "timezone: Europe/Paris"+fastRetries)
	files, _ := filepath.Glob("../internal/envelope/testdata/*.jsonl")
	for _, file := range files {
		data, err := os.ReadFile(file)
		must(t, err)
		for _, fixture := range parseLines(t, splitLines(string(data))) {
			p.insert("async", fixture["body"].(string), fixture["headers"].(string))
		}
	}
	p.insert("async", "neither \x1b\u2028\\ \r\n<é>", " [ ")
	p.exec("UPDATE messenger_messages SET available_at = available_at + interval '3 days' WHERE id = 2")
	before, ids := p.snapshot(), p.messageIDs("async")
	equal(t, "fixtures", len(before) > 100, true)

	exported := p.ok("export", "async").stdout.String()
	equal(t, "after the export", p.snapshot(), before)
	p.ok("remove", "async", "--all", "--force", "--export=saved.jsonl")
	equal(t, "rows", p.queues(), "")
	equal(t, "the saved lines", parseLines(t, p.lines("saved.jsonl")), parseLines(t, splitLines(exported)))
	contains(t, p.importing(exported, "--dry-run").wait(0).all(), fmt.Sprint(len(before), " messages would be imported"))
	p.importing(exported, "--force").wait(0)
	equal(t, "after the import", p.snapshot(), before)

	// Their row ids are now taken.
	p.importing(exported, "--force").wait(0)
	equal(t, "message ids", p.messageIDs("async"), append(ids, ids...))
}

func TestSymfonyHandlesWhatWeImportAndMend(t *testing.T) {
	eachSerializer(t, func(t *testing.T, serializer string) {
		p, other := newProject(t, fastRetries), newProject(t, fastRetries)
		p.symfony("send", "async", serializer, "--class=rich", "--count=2")
		p.insert("async", "not a message", "[]")
		p.fail("async", "wrong city")
		id := p.failures()[0]["message_id"]
		other.importing(p.ok("export", "failed").stdout.String(), "--force").wait(0)
		equal(t, "rows", other.queues(), "failed.undecodable=1 failed=2")

		other.ok("failed:remove", "3", "--force") // which no filter could judge
		before := other.snapshot()
		contains(t, other.start("failed:retry", "--where=n=1", "--set=town=x", "--force").wait(2).all(), `has no field "town"`)
		contains(t, other.start("failed:retry", "--where=n=1", "--set=n=one", "--force").wait(2).all(), "give a whole number")
		other.ok("failed:retry", "--where=n=1", "--set=n=5", "--dry-run")
		equal(t, "rows", other.snapshot(), before)

		other.ok("failed:retry", "--where=n=1", "--where=shipping.city=Lyon", "--set=n=5", "--set=shipping.city=Zürich 'HB'", "--set=weight=2", "--force")
		equal(t, "message id", other.messageIDs("async"), []any{id})
		seen := other.drainInSymfony("async", serializer)[0]
		properties := seen["properties"].(object)
		equal(t, "what Symfony saw", fmt.Sprintln(properties["n"], properties["shipping"].(object)["city"], properties["billing"].(object)["city"], properties["weight"], seen["error_message"]), "5 Zürich 'HB' Lyon 2 wrong city\n")
	})
}

func TestSignedMessageIsMendedOnlyWithItsSecret(t *testing.T) {
	t.Parallel()
	p := newProject(t, fastRetries)
	p.seed("async", 1, 1)
	p.fail("async", "no")
	p.signedByPHP("hush", "v2")
	contains(t, p.start("failed:retry", "--all", "--set=n=2", "--force").wait(2).all(), "has no secret")
	p.setenv("APP_SECRET", "hush")
	p.ok("failed:retry", "--all", "--set=n=2", "--force")
	equal(t, "signed", p.signedByPHP("hush"), []string{"async v2"})
	equal(t, "mended", p.count(`body = '{"n":2}'`), 1)
}

func TestRemoveSavesExactlyWhatItDeletes(t *testing.T) {
	t.Parallel()
	p := newProject(t, fastRetries)
	p.exec(insertKeyedSQL("async", "a1 b2 a3 a4"))
	p.exec("UPDATE messenger_messages SET delivered_at = " + utcNow + " WHERE id = 3")
	for want, args := range map[string][]string{
		"nothing is selected": {"async"}, "no terminal": {"async", "--all"}, "failed:remove": {"failed", "--all"}, "is empty": {"async", "--where=k=", "--force"},
		"new file": {"async", "--all", "--force", "--export=msgctl.yaml"}, "nothing was removed": {"async", "--all", "--force", "--export=nowhere/file"},
		"matches the filter": {"async", "--where=k=z", "--force", "--export=a.jsonl"},
	} {
		contains(t, p.start(append([]string{"remove"}, args...)...).wait(1).all(), want)
	}
	p.ok("remove", "async", "--where=k=b", "--dry-run", "--export=a.jsonl")
	equal(t, "rows", p.queues(), "async=4")

	// The last one changes between the reading and the deleting.
	change, err := p.db.Begin(t.Context())
	must(t, err)
	_, err = change.Exec(t.Context(), "UPDATE messenger_messages SET headers = headers WHERE id = 4")
	must(t, err)
	remove := p.start("remove", "async", "--where=k=a", "--force", "--export=a.jsonl")
	eventually(t, "it waits", func() bool {
		return p.number("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'") > 0
	})
	must(t, change.Commit(t.Context()))
	contains(t, remove.wait(2).all(), "1 message was removed", "a worker holds it", "took it meanwhile")
	saved := parseLines(t, p.lines("a.jsonl"))
	equal(t, "saved", fmt.Sprint(len(saved), " ", saved[0]["id"], " ", p.queues()), "1 1 async=3")
}

func TestImportNamesABadLineAndWritesNothing(t *testing.T) {
	t.Parallel()
	far := emptyProject(t)
	p := newProject(t, fmt.Sprintf("connections: {other: '%s'}%s  far: doctrine://other", server.URL(far.database), fastRetries))
	good := `{"transport":"async","headers":"{\"type\":\"A\"}","body":"{\"é\":1}"}` + "\n"
	for line, want := range map[string]string{
		good[:30]:                                 "does not end",
		`{"transport":"async","payload":{}}`:      `unknown field "payload"`,
		`{"transport":"async"}`:                   "lacks",
		strings.TrimSpace(good) + good:            "more after",
		strings.Replace(good, "é", "\xe9", 1):     "UTF-8",
		strings.Replace(good, "é", `\u0000`, 1):   "cannot store",
		strings.Replace(good, "async", "nope", 1): `"nope"`,
		strings.Replace(good, "async", "far", 1):  "another database",
		strings.Replace(good, ":1}", ":}", 1):     "cannot be decoded",
		`{"set_aside":true,` + good[1:]:           "not a failure transport",
	} {
		contains(t, p.importing(strings.Repeat(good, 1500)+line, "--force").wait(1).all(), "line 1501: ", want, "nothing was imported")
	}
	contains(t, p.importing(good).wait(1).all(), "--force")
	equal(t, "rows", p.queues(), "")

	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(good)
	for _, saved := range []string{"\ufeff" + good, "\r\n" + strings.TrimSpace(good) + "\r\n\r\n", strings.TrimSpace(good), wide} {
		p.importing(saved, "--force").wait(0)
	}
	equal(t, "rows", p.count(`body = '{"é":1}'`), 4)
}

func TestListingsHelpToFindTheCause(t *testing.T) {
	t.Parallel()
	p := newProject(t, fastRetries)
	p.symfony("send", "async")
	p.drainInSymfony("async", "--handler=throw", "--retries=2", "--retry-delay=0")
	r := p.failures()[0]
	equal(t, "record", fmt.Sprintln(r["state"], r["past_attempts"], r["created_at"] != nil, r["stamps"].(object)[`Symfony\Component\Messenger\Stamp\SentToFailureTransportStamp`]),
		"failed 3 true [map[originalReceiverName:async]]\n")
	for _, guess := range []string{"OrderPlaced", "AppMessageOrderPlaced"} {
		contains(t, p.ok("failed:show", "--class-filter", guess).all(), `did you mean --class-filter 'App\Message\OrderPlaced'?`)
		contains(t, p.start("failed:retry", "--class-filter", guess, "--force").wait(1).all(), "did you mean")
	}

	p.exec("TRUNCATE messenger_messages")
	for _, cause := range []string{"timeout after 5 s", "timeout after 9 s", "no such card"} {
		p.php(`use Symfony\Component\Messenger as M;
			$error = M\Stamp\ErrorDetailsStamp::create(new RuntimeException('payment failed', 0, new LogicException('gateway', 0, new Exception($argv[1]))));
			$row = (new M\Transport\Serialization\PhpSerializer())->encode(new M\Envelope(new stdClass(), [$error, new M\Stamp\SentToFailureTransportStamp('async')]));
			(new Peer\App(Peer\DEFAULTS))->db()->insert('messenger_messages', ['body' => $row['body'], 'headers' => '[]', 'queue_name' => 'failed', 'created_at' => '2020-01-01', 'available_at' => '2020-01-01']);`, cause)
	}
	contains(t, p.ok("failed:show", "--stats").all(), "payment failed", "caused by: timeout after 5 s", "caused by: no such card")
	for filter, want := range map[string]int{"--cause-filter=timeout": 2, "--cause-filter=gateway": 3, "--cause-filter=payment": 3, "--error-filter=timeout": 0} {
		equal(t, filter, len(p.ok("failed:show", filter, "--format=json").records()), want)
	}
}

func TestTwoRetriesAtOnceReportNoProblem(t *testing.T) {
	t.Parallel()
	p := newProject(t, fastRetries)
	p.seed("async", 1, 50)
	p.fail("async", "no")
	unlock := p.begin("SELECT FROM messenger_messages FOR UPDATE")
	runs := []*process{p.start("failed:retry", "--all", "--force"), p.start("failed:retry", "--all", "--force")}
	eventually(t, "both wait", func() bool {
		return p.number("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'") == 2
	})
	unlock()
	contains(t, runs[0].wait(0).all()+runs[1].wait(0).all(), "50 messages were requeued", "was quicker with 50 messages")
	equal(t, "rows", p.queues(), "async=50")
}

func TestEveryLineOnStderrIsJSONIfAsked(t *testing.T) {
	t.Parallel()
	p := newProject(t, fastRetries)
	p.seed("async", 1, 2)
	worker := p.phpWorker(`echo "half"; usleep(20000); echo " a line\n\n{\"own\":true}\n"; trigger_error('careful', E_USER_WARNING); $reply['result'] = 'fail'; echo 'the last';`)
	log := p.ok("consume", "async", "--until-empty", "--log-format=json", "--worker", worker).stderr.String() +
		p.ok("failed:show", "--max=1", "--log-format=json").stderr.String() + p.ok("setup-transports", "--log-format=json").stderr.String()
	contains(t, log, `"msg":"half a line"`, "\n{\"own\":true}\n", "careful", `the last"`, "Showing the first 1")
	equal(t, "lines that are not JSON", slices.DeleteFunc(splitLines(log), func(line string) bool { return json.Valid([]byte(line)) }), []string{})
}

func TestImportReadsTimesAsOtherToolsWriteThem(t *testing.T) {
	t.Parallel()
	p := newProject(t, fastRetries)
	line := func(field, time string) string {
		return fmt.Sprintf(`{"transport":"async","body":"{}","headers":"{\"type\":\"A\"}",%q:%q}`+"\n", field, time)
	}
	for _, time := range []string{"2030-01-31 09:00:00+01:00", "2030-01-31T09:00:00+0100", "2030-01-31 09:00:00.000000+01", "2030-01-31 08:00:00", "2030-01-31t08:00z"} {
		p.importing(line("available_at", time), "--force").wait(0)
	}
	equal(t, "rows with that time", p.count("available_at = '2030-01-31 08:00'"), 5)
	for _, field := range []string{"available_at", "created_at"} {
		contains(t, p.importing(line(field, "31/01/2030"), "--force").waitFailure().all(), "line 1", field)
	}
}
