package e2e

import (
	"strings"
	"testing"

	"msgctl/internal/testenv"
)

// These tests are about settings and tables that every command has to be right on, or refuse.

var (
	writingCommands = []string{
		"consume async --until-empty --exec=true", "failed:remove --all --force", "failed:retry --all --to=async --force",
		"remove async --all --force", "move async --to=other --all --force", "send {} --type=a.b --transport=async", "setup-transports",
	}
	readingCommands = []string{"stats async", "show async", "export async", "failed:show"}
)

// refuses expects each command to exit 1 with some words.
func (p *project) refuses(commands []string, words ...string) {
	p.t.Helper()
	for _, command := range commands {
		contains(p.t, p.start(strings.Fields(command)...).wait(1).all(), words...)
	}
}

const threeQueues = `
failure_transport: failed
transports:
  async: doctrine://default?queue_name=async
  other: doctrine://default?queue_name=other
  failed: doctrine://default?queue_name=failed`

func TestFailureTransportThatSharesALiveQueueIsRefused(t *testing.T) {
	t.Parallel()
	for name, change := range map[string][2]string{
		"the same DSN":             {"queue_name=failed", "queue_name=async"},
		"an overridden option":     {"failed: doctrine://default?queue_name=failed", "failed: {dsn: 'doctrine://default?queue_name=async', options: {queue_name: failed}}"},
		"another name":             {"queue_name=failed", "queue_name=async&table_name=public.messenger_messages"},
		"the rows set aside":       {"queue_name=other", "queue_name=failed.undecodable"},
		"another name of the host": {"failed: doctrine://default?queue_name=failed", "failed: doctrine://twin?queue_name=async\nconnections: {twin: '%env(TWIN_URL)%'}"},
		"another connection name":  {"failed: doctrine://default?queue_name=failed", "failed: doctrine://twin?queue_name=async\nconnections: {twin: '%env(DATABASE_URL)%'}"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, threeQueues)
			p.seed("async", 1, 20)
			before := p.snapshot()
			p.setenv("TWIN_URL", strings.Replace(server.URL(p.database), "127.0.0.1", "localhost", 1))
			p.edit("msgctl.yaml", change[0], change[1])
			p.refuses(writingCommands, "queue_name", `"failed`)
			equal(t, "rows", p.snapshot(), before)
			p.ok("stats", "async")
			p.ok("pause", "async")
		})
	}
}

func TestPartitionedTableIsReadWholeAndNotWritten(t *testing.T) {
	t.Parallel()
	p := newProject(t, threeQueues)
	p.exec(`ALTER TABLE messenger_messages RENAME TO plain;
		CREATE TABLE messenger_messages (LIKE plain INCLUDING DEFAULTS INCLUDING IDENTITY) PARTITION BY LIST (queue_name);
		CREATE TABLE failures PARTITION OF messenger_messages FOR VALUES IN ('failed'); CREATE TABLE others PARTITION OF messenger_messages DEFAULT`)
	p.seed("async", 1, 2)
	p.seed("failed", 3, 4)
	before := p.snapshot()
	for _, command := range []string{"show async --format=json", "failed:show --format=json", "export async", "export failed"} {
		equal(t, command, len(p.ok(strings.Fields(command)...).records()), 2)
	}
	equal(t, "ready", p.ok("stats", "--format=json").transports()["async"]["ready"], any(2.0))
	p.refuses(writingCommands, "partitioned")
	contains(t, p.start("setup-transports", "--check").wait(2).all(), "partitioned")
	contains(t, p.findings(2), "partitioned")
	equal(t, "rows", p.snapshot(), before)
}

func TestTableThatCouldBeMisreadIsRefusedByEveryCommand(t *testing.T) {
	t.Parallel()
	for words, spoil := range map[string]string{
		"is a view":        "ALTER TABLE messenger_messages RENAME TO plain; CREATE VIEW messenger_messages AS SELECT * FROM plain",
		"row security":     "ALTER TABLE messenger_messages ENABLE ROW LEVEL SECURITY; CREATE POLICY odd ON messenger_messages USING (id % 2 = 1)",
		"column available": "ALTER TABLE messenger_messages ALTER available_at TYPE timestamptz",
		"column body":      "ALTER TABLE messenger_messages ALTER body TYPE bytea USING body::bytea",
	} {
		t.Run(words, func(t *testing.T) {
			t.Parallel()
			p := newProject(t, threeQueues)
			p.seed("async", 1, 2)
			p.seed("failed", 3, 4)
			p.exec(spoil)
			p.asWorkersRole(allGrants)
			p.refuses(append(readingCommands, writingCommands...), words)
			contains(t, p.start("doctor", "-q").waitFailure().all(), words)
			equal(t, "rows", p.count("delivered_at IS NULL"), 4)
		})
	}
}

func TestRowSecurityThatAllowsOnlyReadingIsRefusedToAWorker(t *testing.T) {
	t.Parallel()
	p := newProject(t, threeQueues)
	p.seed("async", 1, 2)
	p.exec("ALTER TABLE messenger_messages ENABLE ROW LEVEL SECURITY; CREATE POLICY reading ON messenger_messages FOR SELECT USING (true)")
	p.asWorkersRole(allGrants)
	equal(t, "exported", len(p.ok("export", "async").records()), 2)
	p.refuses(writingCommands, "row security")
	contains(t, p.findings(2), "row security")
	p.exec("CREATE POLICY everything ON messenger_messages USING (true)")
	contains(t, p.ok("consume", "async", "--until-empty", "--exec=true").all(), "handled=2")
}

func TestURLThatDemandsTLSNeverLogsInWithoutIt(t *testing.T) {
	t.Parallel()
	p := newProject(t, threeQueues)
	url, send := server.URL(p.database), []string{"send {} --type=a.b --transport=async"}
	for _, end := range []string{
		"?sslmode=require;connect_timeout=9", "?application_name=shop;sslmode=require", ";sslmode=require",
		"?application_name=shop%3Bsslmode%3Drequire", "?sslmode=prefer%20sslmode=require", "?sslmode=require&odd=%zz",
	} {
		p.setenv("DATABASE_URL", url+end)
		p.refuses(send, "TLS")
	}
	p.setenv("DATABASE_URL", url+"?serverVersion=18;sslmode=require") // which PHP ignores
	p.refuses(send, "sslmode", "semicolon")
	equal(t, "rows", p.queues(), "")

	p.setenv("DATABASE_URL", url+"?sslmode=disable;connect_timeout=9")
	p.ok("stats")
}

func TestCommandWithoutATerminalNeverFallsBackToDevelopment(t *testing.T) {
	t.Parallel()
	for _, sign := range []string{".env.prod.local", "var/cache/prod/container.php"} {
		p := newProject(t, threeQueues)
		p.write(".env", "APP_ENV=dev\n")
		p.ok("stats", "-q")
		p.write(sign, "")
		p.refuses(append(readingCommands, writingCommands...), "--env")
		p.launch("", "script", "-qec", tools.Fast+" stats", "/dev/null").wait(0)
		p.ok("stats", "--env=dev")
		p.write(".env.local", "APP_ENV=dev\n")
		p.ok("stats")
	}
}

func TestMessengerInXMLIsNoticedUnderAnyPrefix(t *testing.T) {
	t.Parallel()
	const services, framework = `xmlns="http://symfony.com/schema/dic/services"`, `"http://symfony.com/schema/dic/symfony"`
	for _, file := range []string{
		`<container ` + services + ` xmlns:fw=` + framework + `><fw:config><fw:messenger><fw:transport name="a" dsn="doctrine://default"/></fw:messenger></fw:config></container>`,
		"\ufeff<?xml version='1.0' encoding='UTF-8'?>\r\n<container " + services + "><config xmlns=" + framework + "><messenger/></config></container>",
	} {
		p := newProject(t, "")
		p.write("config/packages/messenger.xml", file)
		p.refuses([]string{"stats"}, "messenger.xml", "setup-bridge")
	}
}

func TestConcurrencyThatWouldTakeEveryConnectionIsRefused(t *testing.T) {
	t.Parallel()
	pg, err := testenv.StartPostgres(testenv.PostgreSQL, "fsync=off", "max_connections=40")
	must(t, err)
	t.Cleanup(pg.Close)
	p := projectOn(t, pg).setUp(threeQueues)
	p.seed("async", 1, 40)
	const slowly = "--sql=SELECT pg_sleep(0.2)"
	contains(t, p.start("consume", "async", "--until-empty", "--concurrency=200", slowly).wait(1).all(), "max_connections", "--concurrency")
	equal(t, "rows that nobody has claimed", p.count("delivered_at IS NULL"), 40)

	w := p.start("consume", "async", "--concurrency=15", slowly)
	p.waitCount("true", 0)
	connections := func() int { return p.number("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'msgctl'") }
	equal(t, "the slots have had connections", connections() > 10, true)
	eventually(t, "the idle connections are closed", func() bool { return connections() <= 6 })
	w.stop()

	p.ok("consume", "async", "--until-empty", "--concurrency=200", "--exec=true") // whose slots need no connection
	p.behindPgBouncer()
	p.ok("consume", "async", "--until-empty", "--concurrency=200", slowly)
}

func TestCommandThatCannotPrintSaysWhatItHasChanged(t *testing.T) {
	t.Parallel()
	p := newProject(t, threeQueues)
	run := func(command string) *process { return p.launch("", "sh", "-c", tools.Fast+" "+command+" > /dev/full") }
	contains(t, run("send {} --type=a.b --transport=async").wait(2).all(), "sent 1 message")
	contains(t, run("move async --to=other --all --force").wait(0).all(), "1 message was moved")
	contains(t, run("remove other --all --force").wait(0).all(), "1 message was removed")
	contains(t, run("pause async").wait(0).all(), "aused")
	equal(t, "rows", p.queues(), "")
}
