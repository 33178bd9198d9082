package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"msgctl/bridge"
	"msgctl/internal/testenv"
)

func TestBridgeOfAnotherProtocolIsRefusedUntilItIsReplaced(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony)
	p.edit("config/msgctl/src/Bridge.php", fmt.Sprint("PROTOCOL = ", bridge.Protocol), "PROTOCOL = 2")
	must(t, os.RemoveAll(p.dir+"/var"))
	p.dispatch("high:once", "high:fail")
	p.exec("INSERT INTO messenger_messages (body, headers, queue_name, created_at, available_at) SELECT body, headers, 'failed', created_at, available_at FROM messenger_messages WHERE id = 2")
	before := p.snapshot()
	refused := func() {
		t.Helper()
		contains(t, p.findings(2), "bridge:problem", "msgctl setup-bridge")
		for _, args := range [][]string{{"consume", "high", "--until-empty"}, {"failed:retry", "--all", "--force", "--handle"}} {
			contains(t, p.start(args...).wait(1).all(), "speaks protocol 2", "run msgctl setup-bridge, then php bin/console cache:clear")
		}
		equal(t, "rows", p.snapshot(), before)
	}
	refused()
	p.ok("setup-bridge")
	refused() // since the container was built with the old files
	p.ageCache()
	p.console("cache:clear", "--env=prod")
	contains(t, p.drainBridged().all(), "handled=1 forwarded=0 retried=3 failed=1")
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
