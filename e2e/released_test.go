package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"msgctl/internal/testenv"
	"msgctl/internal/testenv/golden"
)

const released = "testdata/released/"

// releasedProject has a database of a fixed name, since that goes into the id of a message that has none.
func releasedProject(t *testing.T, pg *testenv.Postgres) *project {
	p := projectNamed(t, pg, "shop")
	settings, err := os.ReadFile(released + "msgctl.yaml")
	must(t, err)
	p.write("msgctl.yaml", string(settings))
	p.phpWorker(`note('records', trim($line)); $reply['result'] = file_exists('mended') ? 'ack' : ([2 => 'retry', 'fail', 'fail'][$n] ?? 'ack');`)
	return p
}

// recordDump leaves a message in every state that msgctl stores.
func recordDump(t *testing.T, file string) {
	p := releasedProject(t, oldServer) // whose dump every later version reads
	p.ok("setup-transports")
	p.symfony("send", "orders", "--count=3")
	p.symfony("send", "orders", "--start=4", "--serializer=json")
	p.insert("orders", "not a message", "[]")
	p.ok("send", `{"n":5,"order":{"id":"o-5"}}`, "--type=app.import", "--id=m5")
	p.ok("send", `{"n":6}`, "--type=app.ping", "--id=m6")
	p.ok("consume", "events", "orders", "--until-empty")
	p.seed("orders", 7, 7)
	p.ok("move", "orders", `--class-filter=App\Ping`, "--to=low", "--force")
	p.seed("low", 8, 8)
	p.seed("legacy", 9, 9)
	p.ok("send", `{"n":-5,"order":{"id":"o-5"}}`, "--type=app.import", "--id=another")
	p.exec(`SELECT msgctl.send('orders', 'app.ping', '{"n":-6}', message_id => 'm6'), msgctl.send('orders', 'app.ping', '{"n":10}', '1 day', 'm10')`)
	p.ok("pause", "low")
	dump := p.launch("", p.pg.Program("pg_dump"), "--no-owner", p.pg.URL(p.database)).wait(0).stdout.String()
	must(t, os.WriteFile(file, regexp.MustCompile(`(?m)^(--.*|\\(un)?restrict .*|)\n`).ReplaceAll([]byte(dump), nil), 0o644))
}

// fields lists the paths in JSON values, each with its type.
func fields(t *testing.T, title, values string) (lines []string) {
	var walk func(path string, value any)
	walk = func(path string, value any) {
		lines = append(lines, fmt.Sprintf("%s: %s is %T", title, path, value))
		switch v := value.(type) {
		case object:
			for key, child := range v {
				if !slices.Contains([]string{"payload", "headers", "sources"}, path[strings.LastIndexByte(path, '.')+1:]) {
					walk(path+"."+key, child)
				}
			}
		case []any:
			for _, child := range v {
				walk(path+"[]", child)
			}
		}
	}
	for dec := json.NewDecoder(strings.NewReader(values)); dec.More(); {
		var value any
		must(t, dec.Decode(&value))
		walk("$", value)
	}
	return lines
}

func TestWhatReleasesHaveStoredAndPrintedStays(t *testing.T) {
	t.Parallel()
	migrations, _ := filepath.Glob("../migrations/msgctl/*.sql")
	var sums []string
	for _, file := range migrations {
		text, err := os.ReadFile(file)
		must(t, err)
		sums = append(sums, fmt.Sprintf("%s has the SHA-256 %x", filepath.Base(file), sha256.Sum256(text)))
	}
	golden.Pin(t, released+"migrations.golden", sums)

	current := fmt.Sprintf("%sschema-%d.sql", released, len(migrations))
	if _, err := os.Stat(current); err != nil && !golden.Updating() {
		t.Fatalf("%v: run the test with UPDATE=1", err)
	} else if err != nil {
		t.Run("record", func(t *testing.T) { recordDump(t, current) })
	}
	dumps, _ := filepath.Glob(released + "schema-*.sql")
	for _, dump := range dumps {
		t.Run(filepath.Base(dump), func(t *testing.T) {
			for _, pg := range []*testenv.Postgres{server, oldServer} {
				t.Run("", func(t *testing.T) { golden.Pin(t, strings.TrimSuffix(dump, "sql")+"golden", operate(t, pg, dump)) })
			}
		})
	}
}

// operate upgrades a dump, works it off, and returns all that a script or a handler could notice meanwhile.
func operate(t *testing.T, pg *testenv.Postgres, dump string) (facts []string) {
	p := releasedProject(t, pg)
	path, _ := filepath.Abs(dump)
	p.launch("", pg.Program("psql"), "-v", "ON_ERROR_STOP=1", "-qf", path, pg.URL(p.database)).wait(0)
	p.exec("UPDATE messenger_messages SET available_at = " + utcNow + " - interval '1 hour'")
	run := func(commands ...string) {
		for _, command := range commands {
			proc := p.start(strings.Fields(command)...)
			<-proc.exited
			facts = append(facts, fmt.Sprint(command, ": exits ", proc.cmd.ProcessState.ExitCode()))
			if strings.HasSuffix(command, "json") {
				facts = append(facts, fields(t, command, proc.stdout.String())...)
			}
		}
	}
	values := func(title string, records []object, keys ...string) {
		for _, r := range records {
			for _, key := range keys {
				value, _ := json.Marshal(r[key])
				facts = append(facts, fmt.Sprintf("%s: %.8s has %s %s", title, r["message_id"], key, value))
			}
		}
	}
	run("setup-transports", "setup-transports --check", "config --format=json", "stats --format=json", "stats low", "stats nope", "doctor --format=json",
		"show orders --format=json", "show low --stats --format=json", "failed:show --format=json", "failed:show --stats --format=json", "failed:show 999",
		"inbox:show --format=json", "inbox:show o-5 --format=json", "inbox:show m6", "inbox:show nope", "inbox:prune",
		"failed:remove --all --dry-run --format=json", "failed:remove 999 --force", "failed:retry --all", "consume nope", "nope")
	values("failure", p.failures(), "id", "type", "payload", "original_transport", "failed_at", "error_class", "error")
	for _, metric := range regexp.MustCompile(`(?m)^msgctl_\S+`).FindAllString(p.start("stats", "--format=prometheus").wait(2).stdout.String(), -1) {
		facts = append(facts, "stats --format=prometheus: "+metric)
	}

	p.write("mended", "")
	run("failed:retry --all --force --format=json", "consume events legacy orders low --until-empty")
	facts = append(facts, "left while low is paused: "+p.queues())
	w := p.start("consume", "low")
	p.waitWorkers(1)
	run("workers --format=json", "resume low")
	p.waitCount("queue_name = 'low'", 0)
	run("stop-workers")
	w.wait(0)
	records := p.lines("records")
	values("handled", parseLines(t, records), "transport", "type", "attempt", "payload")
	facts = append(facts, fmt.Sprint("handled: ", len(records)), "left: "+p.queues())
	facts = append(facts, fields(t, "a worker's record", strings.Join(records, "\n"))...)
	facts = append(facts, column[string](p, "SELECT format('the inbox of %s has %s', consumer, message_id) FROM messenger_inbox")...)

	p.exec(`SELECT msgctl.send(transport => 'low', type => 'app.ping', payload => '{}', delay => '0', message_id => 'm')`)
	facts = append(facts, splitLines(p.ok("consume", "low", "--until-empty", "--exec=env | sed -n 's/^MESSAGE_/exec gets &/p'").stdout.String())...)
	return append(facts, column[string](p, `SELECT format('msgctl.%s(%s) returns %s', proname, pg_get_function_arguments(oid), pg_get_function_result(oid))
		FROM pg_proc WHERE pronamespace = 'msgctl'::regnamespace`)...)
}

func TestWorkerRepliesKeepTheirMeaning(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	replies := []string{
		`"result":"ack"`, `"result":"ack","unknown":1`, `"result":"retry","delay_ms":3600000,"error":"later"`, `"result":"unavailable","delay_ms":3600000`,
		`"result":"fail","error":"no","error_class":"App\\Declined"`, `"result":"ack","dispatch":[{"type":"part","payload":{"a":1},"transport":"low","delay_ms":3600000}]`,
	}
	var facts []string
	for _, reply := range replies {
		p.exec("TRUNCATE messenger_messages RESTART IDENTITY")
		p.seed("async", 1, 1)
		p.write("reply", `{"id":"1",`+reply+"}\n")
		p.ok("consume", "async", "--until-empty", "--worker=while read -r record; do cat reply >&3; done")
		rows := column[string](p, "SELECT format('%s in %s h', queue_name, round(extract(epoch FROM available_at - created_at) / 3600)) FROM messenger_messages")
		for _, queue := range []string{"async", "low", "failed"} {
			for _, r := range p.ok("show", queue, "--format=json").records() {
				rows = append(rows, fmt.Sprint(r["type"], " ", r["payload"], " at attempt ", r["attempt"], " after ", r["error_class"], ": ", r["error"]))
			}
		}
		facts = append(facts, fmt.Sprintf("%s leaves %q", reply, rows))
	}
	golden.Pin(t, released+"replies.golden", facts)
}
