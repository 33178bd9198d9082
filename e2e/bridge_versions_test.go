package e2e

import (
	"strings"
	"testing"

	"msgctl/internal/testenv"
)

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
