package consume

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"msgctl/internal/config"
	"msgctl/internal/consume/outcome"
	"msgctl/internal/envelope"
	"msgctl/internal/handler"
	"msgctl/internal/pg"
	"msgctl/internal/testenv/memqueue"
	"msgctl/internal/transport"
	"msgctl/internal/transport/broker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const settings = `
failure_transport: failed
handler: {http: 'http://127.0.0.1/replaced'}
transports:
  high: {dsn: 'doctrine://default?table_name=high', retry_strategy: {max_retries: 2, delay: 1000, jitter: 0}}
  low: doctrine://default?table_name=low
  events: {dsn: 'doctrine://default?table_name=events', relay_to: far}
  far: doctrine://default?table_name=far
  failed: doctrine://default?table_name=failed`

// rig is a worker's surroundings in memory. Its handler does what a message's body says.
type rig struct {
	handler.Handler
	t      *testing.T
	queues map[string]*memqueue.Queue

	mu   sync.Mutex
	runs []string // each body, and the second at which it started
	zero time.Time
}

// inRig runs on a clock that jumps ahead whenever every goroutine waits.
func inRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) { test(&rig{t: t, queues: map[string]*memqueue.Queue{}, zero: time.Now()}) })
}

func (r *rig) queue(name string) *memqueue.Queue {
	if r.queues[name] == nil {
		r.queues[name] = &memqueue.Queue{}
	}
	return r.queues[name]
}

func (r *rig) send(queue string, bodies ...string) {
	for _, body := range bodies {
		_ = r.queue(queue).Send(r.t.Context(), []transport.Outgoing{{Encoded: envelope.Encoded{Body: `"` + body + `"`, Headers: `{"type":"A"}`}}})
	}
}

func (r *rig) Open(t *config.Transport) (transport.Transport, error) {
	return r.queue(t.Name).Transport(), nil
}

func (r *rig) Keeper(t *config.Transport) (transport.Sender, error) { return r.Open(t) }

func (*rig) Limiter(*config.Transport) (transport.Limiter, error) { return nil, errors.ErrUnsupported }

func (r *rig) Intake(t *config.Transport, _ *slog.Logger) (transport.Intake, error) {
	return transport.Intake{Receiver: r.queue(t.Name).Transport(), Home: r}, nil
}

func (*rig) CheckFleet(context.Context) error                                  { return nil }
func (*rig) Probe(context.Context) error                                       { return nil }
func (*rig) Rejections() []transport.Rejection                                 { return nil }
func (*rig) DB(string) (*pg.DB, error)                                         { return nil, errors.ErrUnsupported }
func (*rig) Join(transport.Member, []*config.Transport) []transport.Membership { return nil }
func (*rig) Watch(context.Context, []*config.Transport, func(string), func(string, string, error)) {
}

func (r *rig) Handle(ctx context.Context, request *handler.Request) handler.Result {
	ctx, cancel := request.Begin(ctx)
	defer cancel()
	body := strings.Trim(request.Message.Body, `"`)
	r.mu.Lock()
	r.runs = append(r.runs, fmt.Sprint(body, "@", int(time.Since(r.zero).Seconds())))
	r.mu.Unlock()
	verdict := handler.Ack
	for word := range strings.FieldsSeq(body) {
		if took, err := time.ParseDuration(word); err != nil {
			verdict = handler.Verdict(word)
		} else if !sleep(ctx, nil, took) {
			return handler.Interrupted(ctx)
		}
	}
	return handler.Result{Verdict: verdict}
}

// consume runs until nothing is ready, unless the options have a time limit.
func (r *rig) consume(opts Options, names ...string) Summary {
	r.t.Helper()
	dir := r.t.TempDir()
	r.must(os.WriteFile(filepath.Join(dir, config.FileName), []byte(settings), 0o600))
	cfg, err := config.Load(config.Options{ProjectDir: dir, LookupEnv: func(name string) (string, bool) { return "postgresql://127.0.0.1/unused", name == "DATABASE_URL" }})
	r.must(err)
	var inputs []Input
	for _, name := range names {
		inputs = append(inputs, Input{Transport: cfg.Configured(name)})
	}
	opts.Concurrency, opts.Sleep, opts.Keepalive, opts.UntilEmpty = Range{Min: 1, Max: 1}, 100*time.Millisecond, 5*time.Second, opts.TimeLimit == 0
	opts.Handlers.Log = slog.New(slog.DiscardHandler)
	w, err := New(r.t.Context(), cfg, r, inputs, opts)
	r.must(err)
	for _, s := range w.plan.Sources {
		s.Route.Handler = r
	}
	summary, err := w.Run(r.t.Context())
	r.must(err)
	return summary
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) expect(what string, got, want any) {
	r.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		r.t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// downFor makes a call fail until so long after the start.
func (r *rig) downFor(span time.Duration, call string) func(context.Context, string, string) error {
	return func(_ context.Context, c, _ string) error {
		if c == call && time.Since(r.zero) < span {
			return broker.Unreachable("down")
		}
		return nil
	}
}

func TestFailingMessageIsRetriedOnScheduleAndThenKept(t *testing.T) {
	inRig(t, func(r *rig) {
		r.send("high", "retry", "ack")
		sum := r.consume(Options{Limits: Limits{TimeLimit: time.Minute}}, "high")
		r.expect("runs", r.runs, "[retry@0 ack@0 retry@1 retry@3]")
		r.expect("retried and failed", []int64{sum[outcome.Retried], sum[outcome.Failed]}, "[2 1]")
		r.expect("kept", r.queue("failed").Bodies(), `["retry"]`)
		r.expect("left", r.queue("high").Bodies(), "[]")
	})
}

func TestSourceThatNeverAnswersHoldsUpNeitherOthersNorTheStop(t *testing.T) {
	inRig(t, func(r *rig) {
		r.queue("high").Before = func(ctx context.Context, _, _ string) error {
			<-ctx.Done()
			return ctx.Err()
		}
		r.send("low", "2s", "2s")
		r.consume(Options{Limits: Limits{TimeLimit: time.Minute}}, "high", "low")
		r.expect("runs", r.runs, "[2s@1 2s@3]")
		r.expect("the end", time.Since(r.zero), 65*time.Second)
	})
}

func TestOutcomeWaitsForItsTransportWithoutRunningAgain(t *testing.T) {
	inRig(t, func(r *rig) {
		r.send("high", "fail", "1s")
		r.queue("failed").Before = r.downFor(time.Hour, "send")
		r.consume(Options{}, "high")
		r.expect("runs", r.runs, "[fail@0 1s@0]")
		r.expect("kept", r.queue("failed").Bodies(), `["fail"]`)
	})
}

func TestForwardsWaitInTheirOutboxAtNoAttempt(t *testing.T) {
	inRig(t, func(r *rig) {
		r.send("events", "a", "b")
		r.queue("far").Before = r.downFor(time.Minute, "send")
		sum := r.consume(Options{}, "events")
		r.expect("forwarded and retried", []int64{sum[outcome.Forwarded], sum[outcome.Retried]}, "[2 0]")
		r.expect("arrived", r.queue("far").Bodies(), `["a" "b"]`)
	})
}

func TestLongOutageOfAServiceIsTriedLessAndLessOften(t *testing.T) {
	inRig(t, func(r *rig) {
		r.send("high", "unavailable")
		sum := r.consume(Options{Limits: Limits{TimeLimit: time.Hour}}, "high")
		r.expect("first runs", r.runs[:3], "[unavailable@0 unavailable@2 unavailable@4]")
		r.expect("about two runs a minute", len(r.runs) > 120 && len(r.runs) < 160, true)
		r.expect("retried", sum[outcome.Retried], 0)
	})
}

func TestInterruptedMessageIsReleasedAndATimedOutOneRetried(t *testing.T) {
	inRig(t, func(r *rig) {
		r.send("high", "1h")
		sum := r.consume(Options{Limits: Limits{TimeLimit: time.Minute}, Timeouts: Timeouts{StopTimeout: 10 * time.Second, HandlerTimeout: new(time.Duration)}}, "high")
		backlog, _ := r.queue("high").Backlog(r.t.Context())
		r.expect("the end, ready and retried", []any{time.Since(r.zero), backlog.Ready, sum[outcome.Retried]}, "[1m10s 1 0]")
		r.expect("retried", r.consume(Options{Timeouts: Timeouts{HandlerTimeout: new(time.Minute)}}, "high")[outcome.Retried], 1)
	})
}

func TestSlowOutageOfAServiceLeavesHalfTheTimeToOthers(t *testing.T) {
	inRig(t, func(r *rig) {
		r.send("high", slices.Repeat([]string{"2s unavailable"}, 100)...)
		r.send("low", slices.Repeat([]string{"100ms"}, 1000)...)
		handled := r.consume(Options{Limits: Limits{TimeLimit: 100 * time.Second}}, "high", "low")[outcome.Handled]
		r.expect(fmt.Sprint(handled, " handled are about half"), handled > 420 && handled < 520, true)
	})
}
