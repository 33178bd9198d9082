package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"msgctl/internal/testenv"
)

// newFullShop is the example shop in its environment "full", with the database's URL only in the vault. Symfony has made the table.
func newFullShop(t *testing.T, stack testenv.Stack) *project {
	t.Helper()
	p := emptyProject(t).on(stack)
	p.copyShop()
	schema, err := os.ReadFile(p.dir + "/schema.sql")
	must(t, err)
	p.exec(string(schema))
	p.setenv("APP_ENV", "full")
	p.setenv("DATABASE_URL", "")
	p.ok("setup-bridge")
	p.console("secrets:generate-keys")
	p.launch(server.URL(p.database), "php", "bin/console", "secrets:set", "DATABASE_URL", "-").wait(0)
	p.console("messenger:setup-transports")
	p.ok("setup-transports")
	return p
}

func (p *project) waitReports(n int) {
	p.t.Helper()
	eventually(p.t, "the schedule has ticked", func() bool { return p.number("SELECT count(*) FROM reports") >= n })
}

func TestConsumeAllDoesWhatMessengerConsumeAllDoes(t *testing.T) {
	onCurrentSymfony(t, func(t *testing.T, stack testenv.Stack) {
		effects := func(start func(*project) *process) map[string][]string {
			p := newFullShop(t, stack)
			p.console("app:order", "customer@example.com", "4200")
			p.console("app:campaign", "3", "200")
			w := start(p)
			p.waitCount("true", 0)
			eventually(t, "a report has all the views", func() bool { return p.number("SELECT count(*) FROM reports WHERE views = 200") > 0 })
			if out := w.signal(syscall.SIGUSR1).wait(0).all(); strings.Contains(out, testenv.Password) {
				t.Errorf("the password is in the log:\n%s", out)
			}
			return map[string][]string{
				"batches": column[string](p, "SELECT views::text FROM view_counts"), "points": column[string](p, "SELECT points::text FROM points"),
				"mail": column[string](p, "SELECT recipient || subject FROM sent_mail"),
			}
		}
		theirs := effects(func(p *project) *process {
			return p.launch("", "php", "bin/console", "messenger:consume", "--all", "--sleep=0.1")
		})
		agree(t, "consume --all", effects(func(p *project) *process { return p.start("consume", "--all") }), theirs)
		equal(t, "batches", theirs["batches"], []string{"50", "50", "50", "50"})
		equal(t, "mail", len(theirs["mail"]), 6)
	})
}

func TestFullShopRunsAsItsReadmeSays(t *testing.T) {
	t.Parallel()
	p := emptyProject(t).on(testenv.Symfony)
	p.copyShop()
	scripts := codeBlocks(t, p.withPrograms().dir+"/README.md", "sh")
	contains(t, p.launch("", "sh", "-ec", strings.Join(scripts, "\n")).wait(0).all(), "started messenger:consume")
	equal(t, "views", p.number("SELECT sum(views) FROM view_counts"), 200)
}

func TestApplicationTellsItsSettings(t *testing.T) {
	t.Parallel()
	p := newFullShop(t, testenv.Symfony)
	shown := p.ok("config", "--format=json")
	contains(t, shown.stdout.String(), `"settings_from": "application"`, `"max_retries": 5`, `"name": "scheduler_default"`, `"symfony_version": "7.4"`)
	p.ok("setup-transports")
	equal(t, "findings", p.findings(0), "")
	must(t, filepath.WalkDir(p.dir, func(path string, _ fs.DirEntry, _ error) error {
		if data, _ := os.ReadFile(path); strings.Contains(string(data)+shown.all(), testenv.Password+"@") {
			t.Errorf("the password is in %s or in the output", path)
		}
		return nil
	}))

	p.write("msgctl.yaml", `
database_url: '%env(resolve:DATABASE_URL)%'
transports:
  views: {dsn: 'doctrine://default?queue_name=elsewhere', retry_strategy: {max_retries: 1}}
  scheduler_default: {inbox: true}`)
	contains(t, p.findings(2), "application:problem", `keeps transport "views" in the queue views`, "retry_strategy decides", "cannot keep an inbox")

	// Its files cannot stand in for this application.
	must(t, os.Remove(p.dir+"/msgctl.yaml"))
	p.write("autoload.php", "<?php throw new Exception('broken');")
	for _, command := range []string{"stats", "failed:show"} {
		contains(t, p.start(command).wait(1).all(), "messenger.php", "needs PHP", "exit status 255")
	}
}

func TestBrokenApplicationIsReadFromItsFiles(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony)
	p.dispatch("high:unrecoverable", "low:ok")
	p.ok("consume", "high", "--until-empty")
	const notice = "reading the application's files"
	for _, boot := range []string{"throw new Exception('pgsql://u:hunter2@h');", "echo 'noise'; exit(0);", "echo 'noise'; exec('sleep 600');"} {
		p.write("autoload.php", "<?php "+boot)
		stats := p.ok("stats", "--format=json")
		contains(t, stats.stderr.String(), notice)
		equal(t, "what PHP printed is passed on", strings.Contains(stats.all(), "noise") || strings.Contains(stats.all(), "hunter2"), false)
		contains(t, stats.stdout.String(), `"low"`)
	}
	p.write("autoload.php", "<?php exit(3);")
	equal(t, "failures", len(p.failures()), 1)
	equal(t, "notice with -q", p.ok("stats", "-q").stderr.String(), "")
	contains(t, p.ok("config").all(), "settings from:       files")
	contains(t, p.findings(2), "application:problem", "exit status 3")
	p.ok("pause", "low")
	for _, command := range []string{"failed:retry --all --force", "consume --all", "setup-transports"} {
		contains(t, p.start(strings.Fields(command)...).wait(1).all(), "exit status 3")
	}
	p.write("msgctl.yaml", "transports: {high: {inbox: true}}") // which adds to a transport, and does not repeat it
	p.ok("inbox:show")
	contains(t, p.start("remove", "high", "--all", "--force").wait(1).all(), "exit status 3")
	p.write("msgctl.yaml", "transports: {high: 'doctrine://default?queue_name=high', failed: 'doctrine://default?queue_name=failed'}")
	p.ok("failed:retry", "--all", "--force")
	must(t, os.Remove(p.dir+"/msgctl.yaml"))
	for _, file := range []string{"messenger.yaml", "trial.yaml"} {
		must(t, os.Remove(p.dir+"/config/packages/"+file))
	}
	contains(t, p.start("stats").wait(1).all(), "name no transport, but a bundle")

}

func TestVariableInTheBridgesCommandMovesNoQueue(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony)
	p.dispatch("high:ok")
	p.write("msgctl.yaml", `handler: {bridge: [env, 'MESSENGER_TRANSPORT_DSN=doctrine://default?table_name=other', 'DATABASE_URL=postgresql://127.0.0.1:1/none', php, bin/console]}`)
	contains(t, p.ok("config").all(), "settings from:       application")
	equal(t, "messages", len(p.ok("show", "high", "--format=json").records()), 1)
	p.edit(".env", "DATABASE_URL=", "UNUSED=")
	p.env = slices.DeleteFunc(p.env, func(v string) bool { return strings.HasPrefix(v, "DATABASE_URL=") })
	contains(t, p.start("stats").wait(1).all(), "no database is configured")
}

func TestStatsByRootLeavesNoCacheOfRoots(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("it takes root")
	}
	const nobody = 65534
	p := newTrial(t, testenv.Symfony)
	must(t, os.Chmod(filepath.Dir(p.dir), 0o755))
	must(t, os.Chmod(p.dir, 0o755))
	for owner, mode := range map[int]fs.FileMode{nobody: 0o755, 0: 0o777} {
		must(t, os.RemoveAll(p.dir+"/var"))
		p.launch("", "chmod", "-R", "a+rX", ".").wait(0)
		must(t, os.Mkdir(p.dir+"/var", 0))
		must(t, os.Chmod(p.dir+"/var", mode))
		must(t, os.Chown(p.dir+"/var", owner, owner))
		equal(t, "notice", strings.Contains(p.ok("pause", "low").all(), "reading the application's files"), false)
		p.ok("stats")
		equal(t, "files of root's", p.launch("", "find", "var", "-mindepth", "1", "-uid", "0").wait(0).all(), "")
	}
}

func TestRateLimiterWaitsOutsideTheSlots(t *testing.T) {
	onCurrentSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newFullShop(t, stack)
		p.edit("config/packages/full/messenger.php", "'limit' => 2, 'interval' => '1 second'", "'limit' => 1, 'interval' => '1 hour'")
		must(t, os.RemoveAll(p.dir+"/var"))
		p.console("app:campaign", "5", "0")
		w := p.start("consume", "mail", "high", "--handler-timeout=30")
		p.waitCount("queue_name = 'mail'", 4)
		p.console("app:order", "customer@example.com", "100")
		eventually(t, "the order has its points", func() bool { return p.number("SELECT count(*) FROM points") == 1 })
		p.waitCount("queue_name = 'mail' AND delivered_at IS NULL", 4)
		contains(t, w.stop().all(), "retried=0 failed=0 set_aside=0 postponed=0")
	})
}

func TestRetriesEndAlthoughTheSerializerDropsTheirCount(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.edit("config/packages/trial.yaml", "CustomSerializer", "ForgetfulSerializer")
		p.dispatch("custom:fail")
		contains(t, p.drainBridged("--limit=9").all(), "retried=2 failed=1")
		equal(t, "events", p.lines("events"), []string{"retried custom fail", "retried custom fail", "failed custom fail"})
	})
}

func TestClassFilterLooksBehindTypeNamesAndDecodingFailures(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony81)
	p.edit("src/Trial/Job.php", "final class", `#[\Symfony\Component\Messenger\Attribute\AsMessage(serializedTypeName: 'job.v1')] final class`)
	p.edit("config/trial_services.yaml", "{Job,", "{")
	p.edit("config/packages/trial.yaml", "failed: *quick", "failed: {serializer: messenger.transport.symfony_serializer}")
	p.dispatch("json:unrecoverable")
	p.drainBridged()
	found := p.ok("failed:show", `--class-filter=App\Trial\Job`, "--format=json").records()
	equal(t, "type", found[0]["type"], any("job.v1"))

	q := newTrial(t, testenv.Symfony81)
	q.symfony("send", "high", "--class=email")
	q.setenv("UNTIL_EMPTY", "1")
	q.exec(`UPDATE messenger_messages SET body = replace(body, 'SendEmail', 'GoneEmail')`)
	q.consumeInSymfony()
	contains(t, q.failures()[0]["type"].(string), "MessageDecodingFailedException")
	equal(t, "found", len(q.ok("failed:show", `--class-filter=App\Message\GoneEmail`, "--format=json").records()), 1)
}

func TestDefaultTypeServesMessagesOfOtherSystems(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony)
	p.insert("json", `{"do":"once"}`, "[]")
	contains(t, p.drainBridged().all(), "set_aside=1", "default_type")
	p.write("msgctl.yaml", `transports: {json: {default_type: App\Trial\Job}}`)
	p.ok("failed:retry", "--all", "--force")
	p.insert("json", `{"do":"ok"}`, `{"trace":"1"}`)
	contains(t, p.drainBridged().all(), "handled=2 forwarded=0 retried=1")

	p = newProject(t, "transports: {async: {dsn: 'doctrine://default?queue_name=async', default_type: partner.order}}")
	p.insert("async", `{}`, "[]")
	equal(t, "type", p.ok("consume", "async", "--until-empty", "--exec=echo $MESSAGE_TYPE").stdout.String(), "partner.order\n")
}

func TestApplicationsWarningsReachTheConsoleWithoutSymfonysBanner(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.setenv("WARN", "1")
		p.dispatch("high:ok")
		out := p.drainBridged().all()
		contains(t, out, "a warning, as Monolog writes it")
		equal(t, "banners", strings.Count(out, "Consuming messages"), 0)
	})
}
