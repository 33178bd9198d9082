package consume

import (
	"context"
	"log/slog"
	"time"

	"msgctl/internal/consume/plan"
	"msgctl/internal/consume/sched"
	"msgctl/internal/handler"
	"msgctl/internal/tracing"
	"msgctl/internal/transport"
)

// MaxBatch is the most messages in one claim.
const MaxBatch = sched.MaxBatch

type (
	// Input is a transport to consume.
	Input = plan.Input
	// Range is the least and the most messages that are handled at once.
	Range = sched.Range
)

// Options are the settings of one run. A zero limit or time-out means none.
type Options struct {
	// Member is the worker as the fleet knows it. Its transports and timeout are filled in.
	Member transport.Member

	Concurrency Range
	FetchSize   int           // messages per claim; 0 lets batches size themselves
	Sleep       time.Duration // between polls of an idle worker
	Keepalive   time.Duration // the longest time between refreshes of a claim

	UntilEmpty   bool
	Limit        int
	FailureLimit int
	MemoryLimit  int64
	TimeLimit    time.Duration

	// HandlerTimeout is nil to leave the limit to the kind of handler.
	HandlerTimeout *time.Duration
	StopTimeout    time.Duration
	// HeartbeatTimeout is the silence after which other workers release this one's messages.
	HeartbeatTimeout time.Duration

	// Once is for failed:retry --handle: a message that fails again is not
	// retried, but stays in its failure transport with the new error.
	Once bool
	// HasLogin reads the settings again, and reports whether they still have a login of config.Config.LoginOf. Once needs none.
	HasLogin func(ctx context.Context, login string) bool
	// Settled and Observe are optional, and are called from any goroutine. Settled is told whether
	// each message was handled or forwarded. Observe is told what became of each message.
	Settled func(m *transport.Message, done bool)
	Observe func(Observation)

	Tracer   *tracing.Tracer // nil for no tracing
	Handlers handler.Options
	Log      *slog.Logger
}
