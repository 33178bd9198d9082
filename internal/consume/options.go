package consume

import (
	"context"
	"time"

	"msgctl/internal/consume/plan"
	"msgctl/internal/consume/sched"
	"msgctl/internal/handler/kinds"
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
	Pace
	Limits
	Timeouts
	Hooks
	// Once is for failed:retry --handle: a message that fails again is not
	// retried, but stays in its failure transport with the new error.
	Once bool
	// AppLogsOutcomes is set if Symfony's worker is verbose enough to log each message that it has handled.
	AppLogsOutcomes bool
	Tracer          *tracing.Tracer // nil for no tracing
	Handlers        kinds.Options   // which also has the log
}

// Pace is how the worker takes messages.
type Pace struct {
	Concurrency Range
	FetchSize   int           // messages per claim; 0 lets batches size themselves
	Sleep       time.Duration // between polls of an idle worker
	Keepalive   time.Duration // the longest time between refreshes of a claim
}

// Limits say when the worker stops by itself.
type Limits struct {
	UntilEmpty   bool
	Limit        int
	FailureLimit int
	MemoryLimit  int64
	TimeLimit    time.Duration
}

// Timeouts say how long the worker waits, and is waited for.
type Timeouts struct {
	// HandlerTimeout is nil to leave the limit to the kind of handler.
	HandlerTimeout *time.Duration
	StopTimeout    time.Duration
	// HeartbeatTimeout is the silence after which other workers release this one's messages.
	HeartbeatTimeout time.Duration
}

// Hooks are called from any goroutine.
type Hooks struct {
	// HasLogin reads the settings again, and reports whether they still have a login of config.Config.LoginOf. Once needs none.
	HasLogin func(ctx context.Context, login string) bool
	// IsOutdated, if set, reports whether a deploy has replaced the release that the worker has read.
	IsOutdated func() bool
	// Others, if set, returns how many handlers the earlier workers of its pool still run.
	Others func() int
	// Settled, if set, is told whether each message was handled or forwarded.
	Settled func(m *transport.Message, done bool)
	// Observe, if set, is told what became of each message.
	Observe func(Observation)
}
