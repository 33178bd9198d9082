package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"msgctl/internal/testenv"
)

var allTransports = []string{"high", "medium", "low", "json", "custom"}

// copyShop puts the example application in the project's directory.
func (p *project) copyShop() {
	p.t.Helper()
	must(p.t, os.CopyFS(p.dir, os.DirFS("../examples/shop")))
	must(p.t, os.RemoveAll(p.dir+"/var"))
}

func (p *project) edit(name, old, replacement string) {
	p.t.Helper()
	data, err := os.ReadFile(filepath.Join(p.dir, name))
	must(p.t, err)
	contains(p.t, string(data), old)
	p.write(name, strings.Replace(string(data), old, replacement, 1))
}

// newTrial is the shop with the handlers of testdata/trial, and the bridge.
func newTrial(t *testing.T, stack testenv.Stack) *project {
	t.Helper()
	return emptyProject(t).on(stack).withTrial()
}

func (p *project) withTrial() *project {
	t := p.t
	t.Helper()
	p.copyShop()
	must(t, os.CopyFS(p.dir, os.DirFS("testdata/trial")))
	p.edit("autoload.php", "spl_autoload_register(", "require __DIR__.'/extra.php';\nspl_autoload_register(")
	if p.stack == testenv.Symfony54 { // which resets services only on request
		p.write("config/packages/reset.yaml", "framework: {messenger: {reset_on_message: true}}")
	}
	for _, env := range []string{"dev", "test", "prod"} {
		p.write("config/services_"+env+".yaml", "imports: [{resource: trial_services.yaml}]")
	}
	p.exec("CREATE TABLE effects (effect text)")
	p.ok("setup-transports")
	p.ok("setup-bridge")
	return p
}

func (p *project) console(args ...string) *process {
	p.t.Helper()
	return p.launch("", "php", append([]string{"bin/console"}, args...)...).wait(0)
}

func (p *project) dispatch(jobs ...string) { p.console(append([]string{"trial"}, jobs...)...) }

func (p *project) drainBridged(flags ...string) *process {
	p.t.Helper()
	return p.ok(slices.Concat([]string{"consume", "--until-empty"}, allTransports, flags)...)
}

func (p *project) effects() []string {
	return column[string](p, "SELECT effect FROM effects ORDER BY 1")
}

func sorted(lines []string) []string { return slices.Sorted(slices.Values(lines)) }

func TestShopRunsAsItsReadmeSays(t *testing.T) {
	onSymfonyInEachEnv(t, func(t *testing.T, stack testenv.Stack, env string) {
		p := emptyProject(t).on(stack)
		p.copyShop()
		p.setenv("APP_ENV", env)
		p.console("list") // the bridge arrives in a warm cache
		p.ageCache()
		script := codeBlocks(t, p.withPrograms().dir+"/README.md", "sh")[0]
		contains(t, p.launch("", "sh", "-ec", script).wait(0).all(), "medium", "handled=4")
		equal(t, "points", p.number("SELECT points FROM points"), 42)
		equal(t, "mail, by priority", column[string](p, "SELECT subject FROM sent_mail ORDER BY id"), []string{"Your order 1", "You have earned points", "How did we do?"})
		contains(t, p.ok("setup-bridge").all(), "up to date")
		p.console("lint:container")
	})
}

// ageCache lets cache:clear rebuild the container, which it does not do within the second that built it.
func (p *project) ageCache() {
	p.launch("", "find", ".", "-type", "f", "-exec", "touch", "-d", "1 minute ago", "{}", "+").wait(0)
}

func TestBridgeLeavesTheApplicationAsItWas(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		for _, env := range []string{"dev", "test"} {
			p.setenv("APP_ENV", env)
			p.dispatch("high:ok cold")
			p.dispatch("high:ok warm")
		}
		equal(t, "rows", p.queues(), "high=4")
	})
}

func TestExampleWorkersAcknowledge(t *testing.T) {
	t.Parallel()
	p := newProject(t, "")
	for _, name := range []string{"worker.py", "worker.sh"} {
		path, _ := filepath.Abs("../examples/workers/" + name)
		p.symfony("send", "async", "--count=2", "--class=email")
		contains(t, p.ok("consume", "async", "--until-empty", "--worker", path).all(), `handling App\Message\SendEmail`, "handled=2")
	}
}

func TestBridgeNeverAcknowledgesADeath(t *testing.T) {
	eachSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		want := map[string]string{
			"exit": "PHP exited", "exit127": "PHP exited", "fatal": "Twice", "memory": "Allowed memory size",
			"background": "signal: killed", "open": "left a database transaction open", "break": "terminating connection",
			"begin": "left a database transaction open",
		}
		p.dispatch("high:echo", "high:exit", "high:exit127", "high:fatal", "high:memory", "high:background", "high:open", "high:begin", "high:break", "high:close", "high:ok")
		w := p.start("consume", "high")
		p.waitCount("queue_name <> 'failed'", 0)
		w.stop()

		equal(t, "finished", slices.DeleteFunc(p.effects(), func(e string) bool { return !strings.HasPrefix(e, "second") }), []string{"second close", "second echo", "second ok"})
		equal(t, "runs of the others", strings.Count(strings.Join(p.lines("runs"), " "), "ok"), 1)
		equal(t, "failures that Symfony reads", len(splitLines(p.console("trial").stdout.String())), len(want))
		for _, failure := range p.failures() {
			contains(t, failure["error"].(string), want[failure["payload"].(object)["do"].(string)])
		}
		p.waitChildrenGone()
	})
}

// The failure transport has PHP's serializer, and no process lives long enough to convert to it.
func TestDeathThatNoListenerSurvivesIsSetAsideAfterItsRetries(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.listen("WorkerMessageFailedEvent", "exit(1);")
		p.dispatch("json:exit json", "custom:exit custom")
		bodies := column[string](p, "SELECT body FROM messenger_messages ORDER BY 1")
		p.drainBridged()
		equal(t, "runs", len(p.lines("runs")), 6)
		equal(t, "bodies", column[string](p, "SELECT body FROM messenger_messages WHERE queue_name = 'failed.undecodable' ORDER BY 1"), bodies)

		p.edit("src/Trial/Second.php", "'exit' => exit(0),", "")
		p.ok("failed:retry", "--all", "--force")
		p.drainBridged()
		equal(t, "rows", p.queues(), "")
	})
}

func TestUnknownClassGetsItsRetriesAndIsThenSetAside(t *testing.T) {
	eachSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.symfony("send", "high", "--class=rich")
		p.dispatch("high:ok")
		contains(t, p.drainBridged().all(), "handled=1 forwarded=0 retried=2 failed=0 set_aside=1")
		contains(t, p.failures()[0]["error"].(string), "the application cannot decode it", "ShipOrder")
	})
}

func TestBridgeKeepsTheMessageIDAndFailuresThatSymfonyWouldDrop(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.edit("config/packages/messenger.yaml", "failure_transport: failed", "")
		p.dispatch("high:fail", "custom:fail custom")
		p.exec(`UPDATE messenger_messages SET headers = '{"message_id":"m' || id || '"}'`)
		p.drainBridged()
		equal(t, "rows", p.queues(), "msgctl_failed=2")
		for i, failure := range p.failures() {
			equal(t, "message id", failure["message_id"], any([]string{"m1", "m2"}[i]))
		}

		p.start("failed:retry", "--all", "--force", "--handle").wait(2)
		equal(t, "rows", p.queues(), "msgctl_failed=2")
		p.edit("src/Trial/Second.php", "'fail' =>", "'mended' =>")
		p.write("msgctl.yaml", "handler: {bridge: php -d memory_limit=1G bin/console}")
		p.seed("msgctl_failed", 1, 1) // from no transport that the application has
		contains(t, p.start("failed:retry", "--all", "--force", "--handle").wait(2).all(), "2 messages were handled", "has no transport")
		equal(t, "each handler's effect once", p.effects(), []string{"first fail", "first fail custom", "second fail", "second fail custom"})
	})
}

func TestRetryHandleUsesTheBridge(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.dispatch("medium:fail")
		p.drainBridged()
		p.start("failed:retry", "--all", "--force", "--handle").wait(2)
		p.ok("consume", "failed", "--until-empty")
		equal(t, "rows", p.queues(), "failed=1")
		p.edit("src/Trial/Second.php", "'fail' =>", "'mended' =>")
		p.ok("failed:retry", "--all", "--force", "--handle")
		equal(t, "effects", p.effects(), []string{"first fail", "medium fail", "second fail"})
	})
}

func TestBridgeRestartsOnNewCodeWithoutDroppingAMessage(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.dispatch("high:ok 1", "high:ok 2", "high:ok 3")
		p.drainBridged("--memory-limit=1M")
		equal(t, "processes under --memory-limit", len(slices.Compact(p.lines("pids"))), 3)

		p.dispatch("high:version", "high:veto")
		w := p.start("consume", "high")
		p.waitCount("true", 0)
		p.edit("src/Trial/Second.php", "old code", "new code")
		p.console("messenger:stop-workers")
		p.dispatch("high:version")
		contains(t, w.wait(0).all(), "retried=0")
		p.drainBridged()
		equal(t, "versions", p.lines("versions"), []string{"old code", "new code"})

		p.dispatch("high:stop", "high:ok 4")
		contains(t, p.drainBridged().all(), "handled=2 forwarded=0 retried=1")
	})
}

func TestApplicationsDatabaseOutageCostsNoRetry(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		proxy := p.behindProxy(server.Port) // for the application alone
		p.setenv("MSGCTL_DATABASE_URL", server.URL(p.database))
		p.dispatch("high:ok 1", "high:ok 2")
		p.exec("UPDATE messenger_messages SET available_at = available_at + interval '1 day' WHERE id = 2")
		w := p.start("consume", "high")
		p.waitCount("true", 1)
		proxy.SetRefusing(true) // its open connection dies, and then no other can be made
		p.makeDue()
		eventually(t, "it has tried three times", func() bool { return strings.Count(w.stderr.String(), "service is unavailable") >= 3 })
		proxy.SetRefusing(false)
		p.waitCount("true", 0)
		contains(t, w.stop().all(), "handled=2 forwarded=0 retried=0 failed=0")
	})
}

func TestBridgeThatCannotWorkIsRefusedBeforeAnyClaim(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.dispatch("high:ok")
		versions := column[string](p, "SELECT xmin::text FROM messenger_messages")
		refused := func(want string, args ...string) {
			t.Helper()
			contains(t, p.start(append([]string{"consume", "--until-empty"}, args...)...).wait(1).all(), want)
			equal(t, "row versions", column[string](p, "SELECT xmin::text FROM messenger_messages"), versions)
		}
		refused("serializer: the setting needs the application's PHP code", "custom", "--exec=true")
		refused("--bus needs the bridge", "high", "--bus=x", "--exec=true")

		rebuildCache := func() {
			p.recompile()
			p.console("list")
		}
		must(t, os.Remove(p.dir+"/config/packages/msgctl_bridge.yaml"))
		refused("run msgctl setup-bridge", "high")
		rebuildCache()
		p.ok("setup-bridge")
		refused("that takes a cache:clear", "high")
		rebuildCache()
		contains(t, p.launch("", "php", "bin/console", "messenger:consume", "--msgctl=pipe", "high").wait(1).all(), "for msgctl to start")
		p.ok("consume", "high", "--until-empty")
	})
}

func TestRetryNeverRequeuesIntoAnotherSerializerWithoutTheApplication(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.dispatch("custom:unrecoverable")
		p.drainBridged()
		must(t, os.Remove(p.dir+"/config/packages/msgctl_bridge.yaml"))
		contains(t, p.start("failed:retry", "--all", "--force").wait(2).all(), "encoded as php", "CustomSerializer", "--handle")
		equal(t, "rows", p.queues(), "failed=1")
	})
}
