package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"msgctl/internal/testenv"
)

// withBridge gives the application the files that a release wrote. They are numbered by their Bridge::REVISION.
func (p *project) withBridge(revision int) *project {
	p.t.Helper()
	for _, path := range []string{"/config/msgctl", "/config/packages/msgctl_bridge.yaml", "/var"} {
		must(p.t, os.RemoveAll(p.dir+path))
	}
	must(p.t, os.CopyFS(p.dir+"/config", os.DirFS(fmt.Sprint(released, "bridge-", revision))))
	return p
}

func TestReleasedBridgeKeepsWorking(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack).withBridge(1)
		p.write("msgctl.yaml", "transports: {high: {inbox: true}}")
		p.dispatch("high:once", "high:fail")
		contains(t, p.drainBridged().all(), "handled=1 forwarded=0 retried=3 failed=1")
		equal(t, "rows", p.queues(), "failed=1")
		equal(t, "entries", p.number("SELECT count(*) FROM messenger_inbox"), 1)

		p.dispatch(amidQuickJobs()...) // of which it must not be sent any ahead
		contains(t, p.drainBridged().all(), "handled=200 forwarded=0 retried=0 failed=0")
	})
}

func TestFirstBridgeRunsOnlyWhereItLosesNothing(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack).withBridge(0)
		p.dispatch("high:once", "high:fail")
		p.exec("INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at) SELECT body, headers, 'failed', created_at, available_at FROM messenger_messages WHERE id = 2")
		contains(t, p.findings(2), "bridge:problem", "msgctl setup-bridge")
		if stack == testenv.Symfony54 {
			contains(t, p.drainBridged().all(), "handled=1 forwarded=0 retried=3 failed=1", "msgctl setup-bridge")
			return
		}
		before := p.snapshot()
		for _, env := range []string{"--env=dev", "--env=prod"} {
			contains(t, p.start("consume", "high", "--until-empty", env).wait(1).all(), "first release", "run msgctl setup-bridge")
			contains(t, p.start("failed:retry", "--all", "--force", "--handle", env).wait(1).all(), "first release", "run msgctl setup-bridge")
		}
		equal(t, "rows", p.snapshot(), before)

		// The new files mend it, even in a container that was built with the old ones.
		p.ok("setup-bridge")
		contains(t, p.drainBridged().all(), "handled=1 forwarded=0 retried=3 failed=1")
		contains(t, p.findings(2), "application:problem", "takes a cache:clear")
		p.ageCache()
		p.console("cache:clear", "--env=prod")
		equal(t, "findings", p.findings(0), "")
	})
}

// It commits its entry with a handler's own COMMIT, so a retry after a crash would be skipped.
func TestFirstBridgeKeepsItsInboxOnSymfony54(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony54).withBridge(0)
	p.write("msgctl.yaml", "transports: {high: {inbox: true}}")
	p.dispatch("high:ok", "high:commit-die")
	contains(t, p.drainBridged().all(), "handled=1 forwarded=0 retried=0 failed=1")
	contains(t, p.failures()[0]["error"].(string), "check its effects")
}

// withChanged has the application load one of Symfony's classes with a piece of it replaced.
func (p *project) withChanged(class, old, replacement string) {
	p.t.Helper()
	p.write("changed.php", p.php(`echo file_get_contents(stream_resolve_include_path($argv[1]));`, "Symfony/Component/"+class+".php"))
	p.edit("changed.php", old, replacement)
	p.edit("autoload.php", "spl_autoload_register(", "require __DIR__.'/changed.php';\nspl_autoload_register(")
}

func TestBridgeKeepsTheMessageWhenSymfonysWorkerActsUnexpectedly(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ job, old, replacement string }{
		"ack after a silent failure": {"fail", "$this->eventDispatcher?->dispatch($failedEvent);", "$failedEvent->setForRetry();"},
		"success without an event":   {"ok", "$this->eventDispatcher?->dispatch($handledEvent);", ""},
		"success that is rejected":   {"ok", "$envelope = $handledEvent->getEnvelope();", "$receiver->reject($envelope);"},
		"nothing at all":             {"ok", "$this->handleMessage($envelope, $transportName);", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newTrial(t, testenv.Symfony)
			p.withChanged("Messenger/Worker", c.old, c.replacement)
			p.dispatch("high:" + c.job)
			contains(t, p.drainBridged().all(), "handled=0", "neither success nor failure")
			equal(t, "rows", p.queues(), "failed=1")
		})
	}
}

func TestUntestedSymfonyIsNamedOnce(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony)
	p.dispatch("high:ok 1", "high:ok 2")
	const warning = "newer than msgctl was tested with"
	equal(t, "warnings", strings.Count(p.drainBridged("--limit=1").all(), warning), 0)
	p.withChanged("HttpKernel/Kernel", "const VERSION = '7.", "const VERSION = '9.")
	p.dispatch("high:ok 3")
	equal(t, "warnings over several processes", strings.Count(p.drainBridged("--memory-limit=1M").all(), warning), 1)
	equal(t, "rows", p.queues(), "")
}
