package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"msgctl/internal/testenv"
)

// These tests are about keys and limits together with other features.

func TestHoldOutlastsAHandlerThatChangesTheKey(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.write("src/Trial/Step.php", `<?php namespace App\Trial;
			final class Step { public function __construct(public ?string $k, public int $n, public ?string $becomes) {} }`)
		p.write("src/Trial/StepHandler.php", `<?php namespace App\Trial;
			#[\Symfony\Component\Messenger\Attribute\AsMessageHandler] final class StepHandler { public function __invoke(Step $step): void {
				$step->k = $step->becomes;
				if (1 === $step->n % 10 && !file_exists('mended')) throw new \RuntimeException('not yet');
				Note::add('done', (string) $step->n);
			} }`)
		p.configure(`framework: {messenger: {routing: {App\Trial\Step: high}}}`)
		p.own("transports: {high: {key: k, ordered: true}}")
		p.script(`foreach ([['a', 11, 'A'], ['a', 12, 'a'], ['b', 21, null], ['b', 22, 'b'], ['c', 32, 'c']] as $step) {
			$bus->dispatch(new App\Trial\Step(...$step)); }`)
		p.drainBridged()
		p.exec("TRUNCATE msgctl.key_indexes, msgctl.key_lines, msgctl.key_turns, msgctl.key_holds")
		p.drainBridged()
		equal(t, "while they are held", p.done(), "32")
		p.write("mended", "")
		p.ok("failed:retry", "--all", "--force")
		p.drainBridged()
		done := p.lines("done")
		equal(t, "done", sorted(done), strings.Fields("11 12 21 22 32"))
		equal(t, "in order", slices.Index(done, "11") < slices.Index(done, "12") && slices.Index(done, "21") < slices.Index(done, "22"), true)
	})
}

func TestFieldThatAnOperatorSetsBecomesTheKey(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered)
	p.sendKeyed("a1 a2")
	p.drainKeyed(failsA1)
	p.ok("failed:retry", "--all", "--set=k=b", "--force")
	equal(t, "done", p.drainKeyed(`if ($name === 'b1') $reply['result'] = 'fail';`), "a2")
}

func TestHealthyKeyGetsItsTurnAmongUnavailableOnes(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered)
	p.seedKeys("orders", 120, 1)
	p.sendKeyed("z1")
	w := p.start("consume", "orders", p.keyedWorker(`note('tries', $name);
		if ($name !== 'z1') { usleep(10000); $reply = ['result' => 'unavailable', 'delay_ms' => 1000] + $reply; }`))
	eventually(t, "it has run, or the others have had two rounds", func() bool { return p.done() != "" || len(p.lines("tries")) > 240 })
	w.stop()
	equal(t, "done", p.done(), "z1")
}

func TestFailedMessagesKeepToTheLimitsOfTheirTransport(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"consume failed --until-empty", "failed:retry --all --force --handle"} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			p := newKeyed(t, "")
			p.seedKeys("orders", 2, 4)
			p.drainKeyed(`$reply['result'] = 'fail';`)
			p.keyedSettings("key: k, limits: {concurrency: 2, rate: 4/s, per_key: {concurrency: 1}}")
			p.ok(append(strings.Fields(command), "--concurrency=8", p.timedWorker(100_000))...)
			running, started := p.peaks("", 1)
			ofOneKey, _ := p.peaks("1", 1)
			if running > 2 || started > 4 || ofOneKey > 1 {
				t.Errorf("%d ran at once, %d of them of one key, and %d started in one second", running, ofOneKey, started)
			}
			equal(t, "rows", p.queues(), "")
		})
	}
}

func TestMaxWaitServesTheOtherKeysWhileOneIsBusy(t *testing.T) {
	t.Parallel()
	for _, settings := range []string{ordered, "key: k, fair: true"} {
		t.Run(settings, func(t *testing.T) {
			t.Parallel()
			p := newKeyed(t, settings+", max_wait: 2s")
			p.sendKeyed("a1")
			w := p.start("consume", "other", "orders", "--concurrency=2", p.keyedWorker(`note($m['transport'], $name); usleep(30000);
				if ($name === 'a1') await('go');`))
			p.waitLines("orders", 1)
			p.seed("other", 1, 3000)
			p.seedKeys("orders", 40, 1)
			p.exec("UPDATE messenger_messages SET (created_at, available_at) = (SELECT t, t FROM (SELECT created_at - interval '1 min') s(t)) WHERE id > 3001")
			eventually(t, "either has got far", func() bool { return len(p.lines("orders")) == 41 || len(p.lines("other")) > 150 })
			p.write("go", "")
			w.stop()
			equal(t, "late messages that started", len(p.lines("orders")), 41)
		})
	}
}

func TestHeldKeyGivesItsTransportNoPriority(t *testing.T) {
	t.Parallel()
	p := newKeyed(t, ordered+", max_wait: 10m")
	p.sendKeyed("a1 a2")
	p.drainKeyed(failsA1)
	p.age("orders", "1 hour")
	p.sendKeyed("b1")
	p.exec(insertKeyedSQL("other", "y1 y2 y3"))
	p.ok("consume", "other", "orders", "--until-empty", p.keyedWorker("usleep(100000);"))
	equal(t, "done", p.done(), "y1 y2 y3 b1")
}

func TestBatchRunsAsSoonAsALimitOrAKeyKeepsItFromGrowing(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string]string{"concurrency": "limits: {concurrency: 2}", "order": "key: do, ordered: true", "rate": "limits: {rate: 5/s}"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newTrial(t, testenv.Symfony)
			p.own("transports: {high: {" + settings + "}}")
			p.does("busy", "usleep(20000)")
			p.dispatch(slices.Repeat([]string{"high:ok:batch"}, 12)...)
			p.dispatch(slices.Repeat([]string{"low:busy"}, 400)...)
			w := p.start("consume", "high", "low")
			p.waitCount("queue_name = 'high'", 0)
			equal(t, "the busy transport still has messages", p.count("queue_name = 'low'") > 100, true)
			w.stop()
			for _, size := range p.lines("batches") {
				equal(t, fmt.Sprint("a batch of ", size, " is within the limits"), len(size) == 1 && size <= "5", true)
			}
		})
	}
}
