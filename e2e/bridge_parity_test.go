package e2e

import (
	"slices"
	"strings"
	"testing"

	"msgctl/internal/testenv"
)

// behaviours are the jobs of testdata/trial, as TRANSPORT:DO[:batch|:transaction].
func behaviours() (jobs []string) {
	for _, transport := range allTransports {
		for _, do := range []string{"ok", "once", "unrecoverable"} {
			jobs = append(jobs, transport+":"+do+" "+transport)
		}
	}
	return append(jobs, "high:recoverable high", "json:recoverable json", "high:fail high", "low:fail low", "custom:fail custom", "medium:fail medium",
		"high:error", "high:sql", "high:dispatch", "high:delayed", "high:flush", "high:ok:batch", "high:nack:batch", "high:once:batch",
		"high:once in:transaction", "high:fail in:transaction", "high:sql in:transaction", "high:orm in:transaction", "high:flush in:transaction")
}

// consumeInSymfony runs messenger:consume until only failures are left.
func (p *project) consumeInSymfony() {
	p.t.Helper()
	for p.count("queue_name <> 'failed'") > 0 { // a batch that is flushed at the stop can leave a retry
		p.console(append([]string{"messenger:consume", "--sleep=0"}, allTransports...)...)
	}
}

// outcome is all that an application can see of what became of its messages.
func (p *project) outcome() map[string][]string {
	return map[string][]string{
		"rows": {p.queues()}, "effects": p.effects(), "runs": sorted(p.lines("runs")), "events": sorted(p.lines("events")),
		"failures as Symfony reads them": sorted(splitLines(p.console("trial").stdout.String())),
	}
}

// withInboxRollback turns what messenger:consume leaves into what an inbox should. docs/reference/bridge.md lists the difference:
// a failed attempt is rolled back, so its effects and the stamps of the handlers that succeeded are gone.
func withInboxRollback(theirs map[string][]string) map[string][]string {
	failed := func(effect string) bool {
		_, do, _ := strings.Cut(effect, " ")
		return slices.ContainsFunc(theirs["events"], func(event string) bool {
			return strings.HasPrefix(event, "failed ") && strings.SplitN(event, " ", 3)[2] == do
		})
	}
	want := map[string][]string{"rows": theirs["rows"], "events": theirs["events"], "runs": theirs["runs"],
		"effects": slices.DeleteFunc(slices.Clone(theirs["effects"]), failed)}
	for _, line := range theirs["failures as Symfony reads them"] {
		want["failures as Symfony reads them"] = append(want["failures as Symfony reads them"], line[:strings.LastIndex(line, ",[")]+",[]]")
	}
	return want
}

func timesOf(line string, lines []string) int {
	return len(slices.DeleteFunc(slices.Clone(lines), func(other string) bool { return other != line }))
}

func agree(t *testing.T, stage string, got, want map[string][]string) {
	t.Helper()
	for what := range want {
		only := func(these, others []string) (rest []string) {
			others = slices.Clone(others)
			for _, line := range these {
				if i := slices.Index(others, line); i >= 0 {
					others = slices.Delete(others, i, i+1)
				} else {
					rest = append(rest, line)
				}
			}
			return rest
		}
		if ours, theirs := only(got[what], want[what]), only(want[what], got[what]); len(ours)+len(theirs) > 0 {
			t.Errorf("%s: %s:\nonly msgctl:  %q\nonly Symfony: %q", stage, what, ours, theirs)
		}
	}
}

// The application has the bridge on both sides, so this also shows that it leaves messenger:consume as it was.
func TestBridgeDoesWhatMessengerConsumeDoes(t *testing.T) {
	eachSymfonyAndEnv(t, func(t *testing.T, stack testenv.Stack, env string) {
		theirs, ours, recorded := newTrial(t, stack), newTrial(t, stack), newTrial(t, stack)
		recorded.write("msgctl.yaml", "transports: {"+strings.Join(allTransports, ": {inbox: true}, ")+": {inbox: true}}")
		if env == "dev" || stack == testenv.Symfony81 {
			ours.forking()
			recorded.forking()
		}
		all := []*project{theirs, ours, recorded}
		for _, p := range all {
			p.setenv("APP_ENV", env)
			p.dispatch(behaviours()...)
		}
		theirs.setenv("UNTIL_EMPTY", "1")
		theirs.consumeInSymfony()
		ours.drainBridged()
		recorded.drainBridged()
		want := theirs.outcome()
		agree(t, "consume", ours.outcome(), want)
		agree(t, "consume with an inbox", recorded.outcome(), withInboxRollback(want))
		equal(t, "services reset after each message", len(ours.lines("resets")) >= len(ours.lines("events")), true)

		// That they agree means little unless the cases did what they are for.
		equal(t, "rows", theirs.queues(), "failed=15")
		for line, times := range map[string]int{
			"first once high": 1, "first once in": 1, "first fail in": 0, "medium ok medium": 1, "medium ok high": 0, "second ok after": 1,
			"batch once": 1, "batch nack": 0, "entity orm in 1": 0, "entity orm in 2": 1, "entity flush": 1,
		} {
			equal(t, "effects "+line, timesOf(line, want["effects"]), times)
		}
		for line, times := range map[string]int{"fail high": 3, "fail low": 2, "recoverable json": 6} {
			equal(t, "runs of "+line, timesOf(line, want["runs"]), times)
		}

		for _, p := range all {
			p.edit("src/Trial/Second.php", "match (strtok($job->do, ' '))", "match ('mended')")
			p.edit("src/Trial/BatchHandler.php", "'nack' ===", "'mended' ===")
		}
		theirs.console("messenger:failed:retry", "--force")
		ours.ok("failed:retry", "--all", "--force", "--handle")
		recorded.ok("failed:retry", "--all", "--force", "--handle")
		want = theirs.outcome()
		equal(t, "rows after the retry", theirs.queues(), "")
		agree(t, "failed:retry", ours.outcome(), want)
		want["effects"] = slices.Compact(want["effects"]) // the handlers of a message whose follow-up failed ran on each attempt
		agree(t, "failed:retry with an inbox", recorded.outcome(), want)
	})
}

func TestThrowingHandlerGetsItsRetriesFailsAndSucceedsWhenRetried(t *testing.T) {
	onSymfonyInEachEnv(t, func(t *testing.T, stack testenv.Stack, env string) {
		p := newTrial(t, stack)
		p.setenv("APP_ENV", env)
		p.dispatch("high:fail")
		contains(t, p.ok("consume", "high", "medium", "low", "--until-empty").all(), "handled=0 forwarded=0 retried=2 failed=1")
		equal(t, "rows", p.queues(), "failed=1")
		p.edit("src/Trial/Second.php", "'fail' =>", "'mended' =>")
		p.ok("failed:retry", "--all", "--force")
		p.ok("consume", "high", "medium", "low", "--until-empty")
		equal(t, "effects", p.effects(), []string{"first fail", "second fail"})
		equal(t, "rows", p.queues(), "")
	})
}
