package e2e

import (
	"os"
	"testing"
	"time"

	"msgctl/internal/testenv"
)

// callsPartner is a job that fails while a file named "down" exists.
const callsPartner = `[Note::add('calls', 'call'), file_exists('down') && throw new \RuntimeException('503')]`

func TestBreakerRidesOutAPartnersOutage(t *testing.T) {
	t.Parallel()
	p := newTrial(t, testenv.Symfony)
	p.does("partner", callsPartner)
	p.transports("mail: 'doctrine://default?queue_name=mail'") // with Symfony's default retries
	p.own("transports: {mail: {breaker: true}}")
	p.write("down", "")
	n := scaled("100", "1000")
	p.script(`for ($n = 0; $n < ` + n + `; ++$n) $bus->dispatch(new Job("partner $n"), [new PriorityStamp('mail')]);`)
	address := freeAddress(t)
	w := p.start("consume", "mail", "low", "--concurrency=4", "--listen", address)
	w.waitLog("the breaker is open")
	end := time.Now().Add(scaled(3*time.Second, 5*time.Minute))

	p.dispatch("low:ok")
	p.waitCount("queue_name = 'low'", 0)
	awaitAnswer(t, address+"/metrics", 200, `msgctl_breaker_open{transport="mail"} 1`)
	eventually(t, "stats shows it", func() bool { return p.ok("stats", "--format=json").transports()["mail"]["open_breakers"] == 1.0 })
	contains(t, p.ok("stats").all(), "breaker open")
	equal(t, "wait", p.ok("show", "mail", n, "--format=json").records()[0]["waiting_for"], any("outage"))
	time.Sleep(time.Until(end))
	calls := len(p.lines("calls"))
	must(t, os.Remove(p.dir+"/down"))
	t.Logf("the partner got %d calls during its outage", calls)
	equal(t, "the partner got under 50 calls", calls < 50, true)
	p.waitCount("true", 0)
	contains(t, w.stop().all(), "the breaker is closed", "failed=0 ")
}

func TestProbeNeverSpendsALastAttempt(t *testing.T) {
	t.Parallel()
	const settings = `
failure_transport: failed
transports:
  async: {dsn: 'doctrine://default?queue_name=async', breaker: {after: 2}, retry_strategy: {max_retries: 1, delay: 500}}
  failed: doctrine://default?queue_name=failed`
	for name, start := range map[string]func(*testing.T) (*project, *process){
		"exec": func(t *testing.T) (*project, *process) {
			p := newProject(t, settings)
			p.write("down", "")
			p.seed("async", 1, 2)
			return p, p.start("consume", "async", "--concurrency=2", "--exec=echo call >> calls; test ! -e down")
		},
		"bridge": func(t *testing.T) (*project, *process) {
			p := newTrial(t, testenv.Symfony)
			p.does("partner", callsPartner)
			p.transports("async: {dsn: 'doctrine://default?queue_name=async', retry_strategy: {max_retries: 1, delay: 2000}}")
			p.own("transports: {async: {breaker: {after: 2}}}")
			p.write("down", "")
			p.dispatch("async:partner 1", "async:partner 2")
			return p, p.start("consume", "async")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p, w := start(t)
			p.waitLines("calls", 4)
			must(t, os.Remove(p.dir+"/down"))
			p.waitCount("queue_name = 'async'", 0)
			w.stop()
			equal(t, "rows", p.queues(), "")
		})
	}
}

func TestMessagesThatAreThemselvesToBlameOpenNoBreaker(t *testing.T) {
	t.Parallel()
	p := newProject(t, fastRetries+"    breaker: false\n")
	p.edit("msgctl.yaml", "queue_name=async\n", "queue_name=async\n    breaker: {after: 2}\n")
	p.seed("async", 1, 10)
	contains(t, p.ok("consume", "async", "--until-empty", "--exec=exit 65").all(), "failed=10 ")
	p.seed("async", 11, 11)
	contains(t, p.ok("consume", "async", "--until-empty", "--exec=false").all(), "retried=2 failed=1 ")

	p.edit("msgctl.yaml", "after: 2", "after: 0")
	contains(t, p.start("consume", "async", "--exec=true").wait(1).all(), "breaker.after")
}

func TestUnavailableSpendsNoRetryAndMayGiveItsDelay(t *testing.T) {
	onSymfony(t, func(t *testing.T, stack testenv.Stack) {
		p := newTrial(t, stack)
		p.does("partner", `throw new \Msgctl\Unavailable('maintenance', retryDelay: 3_600_000)`)
		p.dispatch("high:partner")
		for range 4 {
			p.makeDue()
			contains(t, p.ok("consume", "high", "--until-empty").all(), "retried=0 failed=0 set_aside=0 postponed=1 ")
		}
		shown := p.ok("show", "high", "--format=json").records()[0]
		equal(t, "attempt and wait", []any{shown["attempt"], shown["waiting_for"]}, []any{1.0, "outage"})
		equal(t, "rows that wait an hour", p.count("available_at > "+utcNow+" + interval '59 minutes'"), 1)
	})
}
