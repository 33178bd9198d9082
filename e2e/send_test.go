package e2e

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"testing"
)

func TestSymfonyDecodesWhatWeSend(t *testing.T) {
	eachSerializer(t, func(t *testing.T, serializer string) {
		service := map[bool]string{true: "native_php_serializer", false: "symfony_serializer"}[strings.HasSuffix(serializer, "php")]
		p := newProject(t, `
serializer: {default_serializer: messenger.transport.`+service+`}
routing: {'App\Message\*': async}
transports:
  outbox: doctrine://default?queue_name=outbox
  async: {dsn: 'doctrine://default?queue_name=async', outbox: outbox}`)
		const payload = `{"n": %d, "to": "a@example.com", "subject": "It's \"é\" \\ \u00e9\n", "padding": ""}`
		const email = `--type=App\Message\SendEmail`
		equal(t, "id", p.ok("send", fmt.Sprintf(payload, 1), email, "--id=mine", "--delay=1h").stdout.String(), "mine\n")
		equal(t, "delayed", p.count("available_at - created_at >= '1 hour'"), 1)
		p.launch("\ufeff"+fmt.Sprintf(payload+"\r\n\r\n"+payload, 2, 3), tools.Msgctl, "send", email).wait(0)
		contains(t, p.launch("{}\n{}\n{oops", tools.Msgctl, "send", email).wait(1).all(), "line 3", "nothing was sent")

		want := 4
		_, err := p.db.Exec(context.Background(), `SELECT msgctl.send('async', 'App\Message\SendEmail', $1)`, fmt.Sprintf(payload, 4))
		if service == "native_php_serializer" {
			contains(t, fmt.Sprint(err), "Symfony would delete a JSON message")
			want--
		}
		equal(t, "rows", p.queues(), fmt.Sprint("outbox=", want))
		p.makeDue()
		p.ok("consume", "outbox", "--until-empty")
		equal(t, "rows that kept their id", p.count(`headers LIKE '%"mine"%'`), 1)
		seen := p.drainInSymfony("async", serializer)
		equal(t, "handled", len(seen), want)
		for _, m := range seen {
			equal(t, "subject", m["properties"].(object)["subject"], any("It's \"é\" \\ é\n"))
		}
	})
}

func TestSendWritesTheStampsOfSymfony82OnlyForIt(t *testing.T) {
	t.Parallel()
	p := newProject(t, `
symfony_version: '8.2'
serializer: {default_serializer: messenger.transport.symfony_serializer}
transports:
  outbox: doctrine://default?queue_name=outbox
  async: {dsn: 'doctrine://default?queue_name=async', outbox: outbox}`)
	const payload = `{"n": 1, "customerId": "c", "totalInCents": 5}`
	p.ok("send", payload, `--type=App\Message\OrderPlaced`, "--transport=async", "--id=m")
	p.exec(`SELECT msgctl.send('async', 'App\Message\OrderPlaced', $1, message_id => 'm')`, payload)
	seen := p.drainInSymfony("outbox", "--serializer=json")
	equal(t, "handled", len(seen), 2)
	for _, m := range seen {
		equal(t, "stamps", []any{m["message_id"], m["outbox_target"]}, []any{"m", "async"})
	}
}

func TestSendFunctionRefusesBadInputByName(t *testing.T) {
	t.Parallel()
	p := newProject(t, fastRetries)
	for arguments, want := range map[string]string{
		`'asnyc', 'A', '{}'`: "not known", `NULL, 'A', '{}'`: "not known", `'async', '', '{}'`: "1 to 190 characters",
		`'async', 'A', '[]'`: "not a JSON object", `'async', 'A', NULL`: "not a JSON object",
		`'async', 'A', (repeat('{"a":', 600) || '1' || repeat('}', 600))::jsonb`: "512 levels",
	} {
		_, err := p.db.Exec(context.Background(), "SELECT msgctl.send("+arguments+")")
		contains(t, fmt.Sprint(err), want)
	}
	equal(t, "rows", p.queues(), "")
}

func TestFanOutIsAllOrNoneAndHighIsNext(t *testing.T) {
	t.Parallel()
	total := scaled(20_000, 200_000)
	p := newProject(t, `
routing: {Part: low}
transports:
  high: doctrine://default?queue_name=high
  low: doctrine://default?queue_name=low
  jobs: {dsn: 'doctrine://default?queue_name=jobs', inbox: true}`)
	worker := p.phpWorker(fmt.Sprintf(`ini_set('memory_limit', '1G');
		if ($m['transport'] === 'jobs') $reply['dispatch'] = array_map(fn ($n) => ['type' => 'Part', 'payload' => ['n' => $n]], range(1, %d));
		else { note('seen', $m['transport']); if ($n === 100) await('go'); }`, total))
	p.ok("send", "{}", "--type=Job", "--transport=jobs")
	p.exec(fmt.Sprintf(`CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END $$;
		CREATE TRIGGER stall BEFORE INSERT ON messenger_messages FOR EACH ROW WHEN (NEW.id = %d) EXECUTE FUNCTION stall()`, total*9/10))
	unlock := p.begin("SELECT pg_advisory_xact_lock(1)")
	w := p.launch("", tools.Fast, "consume", "jobs", "--worker", worker)
	eventually(t, "most are written", func() bool {
		return p.number("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'") > 0
	})
	w.signal(syscall.SIGKILL).wait(-1)
	unlock()
	p.exec("DROP FUNCTION stall CASCADE; UPDATE messenger_messages SET delivered_at = NULL")
	equal(t, "rows after the kill", p.queues(), "jobs=1")
	equal(t, "entries after the kill", p.entries(), 0)

	p.deliverAgain(1)
	p.launch("", tools.Fast, "consume", "jobs", "--until-empty", "--worker", worker).wait(0)
	equal(t, "rows", p.queues(), fmt.Sprint("low=", total))

	w = p.launch("", tools.Fast, "consume", "high", "low", "--worker", worker)
	p.waitLines("seen", 100)
	p.waitCount("delivered_at IS NOT NULL", 1)
	before := len(p.lines("seen"))
	p.seed("high", 0, 0)
	p.write("go", "")
	p.waitLines("seen", before+2)
	w.stop()
	equal(t, "next", p.lines("seen")[before], "high")
}

func TestFollowUpsGoWhereTheyCanCommit(t *testing.T) {
	t.Parallel()
	far := emptyProject(t)
	p := newProject(t, fmt.Sprintf(`
connections: {other: '%s'}
transports:
  plain: doctrine://default?queue_name=plain
  recorded: {dsn: 'doctrine://default?queue_name=recorded', inbox: true}
  outbox: doctrine://default?queue_name=outbox
  boxed: {dsn: 'doctrine://other?queue_name=boxed', outbox: outbox}
  away: doctrine://other?queue_name=away`, server.URL(far.database)))
	for _, source := range []string{"plain", "recorded"} {
		p.insert(source, `{"to":"boxed"}`, `{"type":"A"}`)
		p.insert(source, `{"to":"away"}`, `{"type":"A"}`)
	}
	p.ok("consume", "plain", "recorded", "--until-empty", "--worker", p.phpWorker(`$reply['dispatch'] = [['type' => 'B', 'transport' => $m['payload']['to'], 'delay_ms' => 60000]];`))
	equal(t, "rows", p.queues()+" "+far.queues(), "msgctl_failed=1 outbox=2 away=1")
	equal(t, "delayed", p.count("available_at - created_at >= '1 minute' AND queue_name = 'outbox'"), 2)
	contains(t, p.failures()[0]["error"].(string), `transport "away" cannot commit with the inbox of "recorded"`)
	equal(t, "entries", p.entries(), 1)
}

func TestSendNamesABadFirstLineAsAnyOther(t *testing.T) {
	t.Parallel()
	p := newProject(t, fastRetries)
	contains(t, p.launch("{n:1}\n{}\n{}\n", tools.Fast, "send", "--type=a.b", "--transport=async").wait(1).all(), "line 1:", "nothing was sent")
}
