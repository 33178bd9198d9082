package outcome

import (
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"msgctl/internal/consume/plan"
	"msgctl/internal/envelope"
	"msgctl/internal/handler"
	"msgctl/internal/handler/kinds"
	"msgctl/internal/produce"
	"msgctl/internal/testenv/fixture"
	"msgctl/internal/transport"
)

const settings = `
failure_transport: failed
handler: {exec: cat}
transports:
  async: {dsn: 'doctrine://default?queue_name=async', retry_strategy: {max_retries: 2, delay: 1000, jitter: 0}}
  keyed: {dsn: 'doctrine://default?queue_name=keyed', key: k, ordered: true}
  fifo: sqs://127.0.0.1:1/orders.fifo?access_key=a&secret_key=b
  events: {dsn: 'doctrine://default?queue_name=events', relay_to: async, retry_strategy: {jitter: 0}}
  failed: {dsn: 'doctrine://default?queue_name=failed', retry_strategy: {max_retries: 0}}`

var plain = envelope.Encoded{Body: `{"k":1}`, Headers: `{"type":"A"}`}

type receipt struct{}

func (receipt) Fingerprint(string) string { return "fingerprint" }

// claimer returns a function that gives a stored message as a claim of the transport would.
func claimer(t *testing.T, name string) func(envelope.Encoded) Message {
	p := fixture.Offline(t, settings)
	var options kinds.Options
	options.Log = slog.New(slog.DiscardHandler)
	planned, err := plan.New(p.Config, p, []plan.Input{{Transport: p.Config.Configured(name)}}, options)
	fixture.Must(t, err)
	rules := &Rules{Config: p.Config, Producer: produce.New(p.Config, p), Now: time.Now}
	return func(stored envelope.Encoded) Message {
		m := &transport.Message{ID: "1", Encoded: stored, Receipt: receipt{}}
		return Message{Message: m, Rules: rules, Source: planned.Sources[0], TakenAt: time.Now(), About: &About{}, Suspicion: stored.Suspicion()}
	}
}

// attempt returns the outcome of a verdict, and the message as it is then stored.
func attempt(m Message, result handler.Result) (Outcome, envelope.Encoded) {
	a, o := m.Prepare()
	if a != nil {
		o = a.After(result)
	}
	if o.To == nil {
		return o, m.Encoded
	}
	return o, m.Settlement(o).Next.Encoded
}

func describe(o Outcome) string {
	if o.To == nil {
		return fmt.Sprint(o.Fate, " ", o.Next.Delay)
	}
	return fmt.Sprint(o.Fate, " ", o.Next.Delay, " to ", o.To.Name)
}

func TestWhatFollowsAVerdict(t *testing.T) {
	for _, c := range []struct {
		transport string
		before    int // failed attempts
		result    handler.Result
		want      string
	}{
		{"async", 0, handler.Result{Verdict: handler.Ack}, "handled 0s"},
		{"async", 0, handler.Result{Verdict: handler.Ack, Duplicate: true}, "duplicate 0s"},
		{"async", 0, handler.Result{Verdict: handler.Ack, Dispatch: []byte("7")}, "failed 0s to failed"},
		{"async", 0, handler.Result{Verdict: handler.Retry}, "retried 1s to async"},
		{"async", 1, handler.Result{Verdict: handler.Retry}, "retried 2s to async"},
		{"async", 2, handler.Result{Verdict: handler.Retry}, "failed 0s to failed"},
		{"async", 0, handler.Result{Verdict: handler.Retry, Delay: new(time.Hour)}, "retried 1h0m0s to async"},
		{"async", 0, handler.Result{Verdict: handler.Fail}, "failed 0s to failed"},
		{"async", 0, handler.Result{Verdict: handler.TimedOut}, "retried 1s to async"},
		{"async", 0, handler.Result{Verdict: handler.Died}, "retried 1s to async"},
		{"async", 2, handler.Result{Verdict: handler.Undecodable}, "set_aside 0s to failed.undecodable"},
		{"async", 2, handler.Result{Verdict: handler.Unavailable}, "postponed 2s to async"},
		{"async", 2, handler.Result{Verdict: handler.Broken}, "postponed 2s to async"},
		{"async", 2, handler.Suspected("its batch ended"), "postponed 0s to async"},
		{"async", 2, handler.Result{Verdict: handler.NotStarted}, " 0s"},
		{"fifo", 0, handler.Result{Verdict: handler.Unavailable}, "postponed 2s"}, // a note would cost it its place
		{"failed", 0, handler.Result{Verdict: handler.Retry}, "failed 1h0m0s to failed"},
	} {
		claim, stored := claimer(t, c.transport), plain
		for range c.before {
			_, stored = attempt(claim(stored), handler.Result{Verdict: handler.Retry})
		}
		if o, _ := attempt(claim(stored), c.result); describe(o) != c.want {
			t.Errorf("%s on %s after %d attempts: got %q, want %q", c.result.Verdict, c.transport, c.before, describe(o), c.want)
		}
	}
}

func TestWhatReachesNoHandler(t *testing.T) {
	for name, c := range map[string]struct {
		transport   string
		stored      envelope.Encoded
		soleDeaths  int
		want, cause string
	}{
		"a relay's message":        {"events", plain, 0, "forwarded 0s to async", ""},
		"an unreadable one":        {"async", envelope.Encoded{Body: "junk", Headers: "[]"}, 0, "set_aside 0s to failed.undecodable", ""},
		"one without its key":      {"keyed", envelope.Encoded{Body: "{}", Headers: plain.Headers}, 0, "failed 0s to failed", `no field "k"`},
		"one that killed a worker": {"async", plain, 1, "retried 1s to async", "died or froze"},
		"one that kills on sight":  {"async", plain, 3, "set_aside 0s to failed.undecodable", "died 3 times"},
	} {
		m := claimer(t, c.transport)(c.stored)
		m.SoleDeaths = c.soleDeaths
		if a, o := m.Prepare(); a != nil || describe(o) != c.want || !strings.Contains(o.Cause.Message, c.cause) {
			t.Errorf("%s: got %q because %q", name, describe(o), o.Cause.Message)
		}
	}
}

func TestWhatFollowsARefusedWrite(t *testing.T) {
	refused := transport.Result{Status: transport.Refused, Err: &transport.TargetError{Err: errors.New("no")}}
	for name, c := range map[string]struct {
		transport string
		verdict   handler.Verdict
		refusal   transport.Result
		want      string
	}{
		"a forward counts as an attempt": {"events", "", refused, "retried 1s to events"},
		"a retry becomes a failure":      {"async", handler.Retry, refused, "failed 0s to failed"},
		"a failure stays in its queue":   {"async", handler.Fail, refused, "postponed 4s to async"},
		"a postponement drops its note":  {"async", handler.Unavailable, refused, "postponed 2s"},
		"a row that cannot be deleted":   {"async", handler.Ack, transport.Result{Status: transport.Refused, Err: errors.New("no")}, "postponed 1m0s to async"},
	} {
		m := claimer(t, c.transport)(plain)
		o, _ := attempt(m, handler.Result{Verdict: c.verdict})
		if got := describe(m.AfterRefusal(o, c.refusal)); got != c.want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

// Whatever befalls a message, only attempts spend its retries, its suspicion only grows, and it keeps its id and its payload.
func TestRandomHistoriesKeepTheBooks(t *testing.T) {
	claim := claimer(t, "async")
	verdicts := []handler.Verdict{handler.Retry, handler.TimedOut, handler.Died, handler.Unavailable, handler.Broken, handler.Suspect, handler.NotStarted}
	for seed := range uint64(200) {
		random, stored := rand.New(rand.NewPCG(seed, 0)), plain
		var want envelope.Suspicion
		for attempts := 0; attempts < 3; {
			m, n := claim(stored), random.IntN(len(verdicts))
			var o Outcome
			o, stored = attempt(m, handler.Result{Verdict: verdicts[n]})
			if m.About.Attempt != attempts+1 || m.Suspicion != want || m.About.MessageID != "fingerprint" || stored.Body != plain.Body {
				t.Fatalf("seed %d: after %d attempts and with %+v, got %+v and %+v", seed, attempts, want, m.About, m.Suspicion)
			}
			if n < 3 {
				attempts++
			}
			want.Marked = want.Marked || verdicts[n] == handler.Died || verdicts[n] == handler.Suspect
			if verdicts[n] == handler.Broken {
				want.Breaks++
			}
			if (o.Fate == Failed) != (attempts == 3) {
				t.Fatalf("seed %d: %s after %d attempts", seed, o.Fate, attempts)
			}
		}
		if !stored.Suspicion().IsZero() {
			t.Fatalf("seed %d: a failed message would come back as a suspect", seed)
		}
	}
}
