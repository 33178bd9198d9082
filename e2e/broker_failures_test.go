package e2e

import (
	"fmt"
	"strings"
	"testing"

	"msgctl/internal/testenv"
)

func failingInto(t *testing.T, dsn string) *project {
	p := emptyProject(t)
	p.setenv("FAILED_DSN", dsn)
	return p.setUp(strings.Replace(fastRetries, "doctrine://default?queue_name=failed", "'%env(FAILED_DSN)%'", 1))
}

func TestFailureTransportMayBeAnyBroker(t *testing.T) {
	eachBroker(t, func(t *testing.T, kind string) {
		p := failingInto(t, freshDSN(t, kind))
		p.seed("async", 1, 2)
		p.insert("async", "not a message", "[]")
		contains(t, p.ok("consume", "async", "--until-empty", "--exec=false").all(), "failed=2 set_aside=1")
		equal(t, "rows", p.queues(), "failed.undecodable=1")
		contains(t, p.ok("stats").all(), "failed.undecodable")
		equal(t, "failures", len(p.ok("consume", "failed", "--limit=2", "--exec=cat").records()), 2)
	})
}

func TestFailuresOnRedisAreListedRetriedAndRemoved(t *testing.T) {
	t.Parallel()
	for _, option := range []string{"", "?delete_after_ack=0"} {
		p := failingInto(t, freshDSN(t, "redis")+option)
		p.seed("async", 1, 250)
		p.ok("consume", "async", "--until-empty", "--worker", p.phpWorker(`$reply['result'] = 'fail';`))
		// One is handled for good, and two fail again and wait for an hour.
		p.ok("consume", "failed", "--limit=1", "--exec=true")
		p.ok("consume", "failed", "--limit=2", "--fetch-size=1", "--exec=exit 65")
		failures := p.failures()
		equal(t, "failures", len(failures), 249)
		first, delayed := failures[0]["id"].(string), failures[248]["id"].(string)
		contains(t, p.ok("failed:show", delayed).all(), "exit status 65")

		w := p.start("failed:retry", first, "--force", "--handle", "--exec", gated+"; exit 1")
		p.waitLines("started", 1)
		contains(t, p.start("failed:remove", first, "--force").wait(2).all(), "left in place")
		p.write("go", "")
		w.wait(2)
		equal(t, "failures after one has failed again", len(p.failures()), 249)

		p.ok("failed:retry", delayed, "--force", "--handle", "--exec=true")
		p.ok("failed:remove", "--all", "--limit=8", "--force")
		p.ok("failed:retry", "--all", "--force")
		equal(t, "different messages put back", p.number("SELECT count(DISTINCT body) FROM messenger_messages WHERE queue_name = 'async'"), 240)
		equal(t, "rows", p.queues(), "async=240")
		equal(t, "failures left", len(p.failures()), 0)
		contains(t, p.ok("consume", "failed", "--until-empty", "--exec=true").all(), "handled=0")
	}
}

func TestBridgeAndSymfonyShareFailuresOnRedis(t *testing.T) {
	onCurrentSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.edit("config/packages/trial.yaml", "failed: *quick", fmt.Sprintf("failed: {dsn: '%s'}", freshDSN(t, "redis")))
		p.ok("setup-transports")
		p.setenv("UNTIL_EMPTY", "1")
		p.dispatch("high:unrecoverable theirs")
		p.console("messenger:consume", "high", "--sleep=0")
		p.setenv("UNTIL_EMPTY", "")
		p.dispatch("high:unrecoverable ours 1", "high:unrecoverable ours 2")
		p.drainBridged()
		equal(t, "failures", len(p.failures()), 3)

		p.edit("src/Trial/Second.php", "'unrecoverable' =>", "'mended' =>")
		p.ok("failed:retry", "--all", "--limit=2", "--force", "--handle")
		p.console("messenger:consume", "failed", "--limit=1")
		equal(t, "failures left", len(p.failures()), 0)
		equal(t, "effects", len(p.effects()), 6)
	})
}
