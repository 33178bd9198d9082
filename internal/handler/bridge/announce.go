package bridge

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"msgctl/internal/handler"
	"msgctl/internal/handler/process"
	"msgctl/internal/inbox"
)

// The listeners get as long as the handler had, within these bounds.
const shortestHearing, longestHearing = 5 * time.Second, time.Minute

// unheard is a failure that the bundle throws in place of running the handlers.
type unheard struct {
	Kind    string `json:"kind"`
	Message string `json:"message"`
	Code    int    `json:"code"`
}

// Announce implements handler.Announcer.
func (h *Handler) Announce(ctx context.Context, r *handler.Request, failure handler.Result) handler.Result {
	told := *r
	told.Entry, told.Began = inbox.Entry{}, func() {}
	told.Suspicion.Marked = true // which keeps it out of a batch
	told.Timeout = min(max(cmp.Or(r.Timeout, longestHearing), shortestHearing), longestHearing)
	kind := map[handler.Verdict]string{handler.TimedOut: "timeout", handler.Fail: "refusal"}[failure.Verdict]
	code, _ := strconv.Atoi(failure.Error.Code)
	record, err := h.encode(&told, &unheard{cmp.Or(kind, "death"), failure.Error.Message, code})
	if err != nil || !slices.Contains(h.workload.Transports, r.Transport) {
		return failure
	}
	result := h.tell(ctx, &told, record)
	if result.Verdict != handler.Retry && result.Verdict != handler.Fail {
		h.launcher.Log.Warn("the application's listeners could not be told of a failure", "transport", r.Transport, "id", r.ID)
		return failure
	}
	result.Error = failure.Error
	return result
}

// tell uses a process of the pool. If the pool has none to give, as while the worker stops, it boots one for the purpose.
func (h *Handler) tell(ctx context.Context, r *handler.Request, record []byte) handler.Result {
	for {
		c, err := h.Take()
		if err != nil {
			break
		}
		result := c.handle(ctx, r, record)
		h.giveBack(c)
		if result.Verdict != "" {
			return result
		}
	}
	booting, cancel := context.WithTimeoutCause(ctx, longestHearing, process.ErrSlowBoot)
	defer cancel()
	c, _, err := h.boot(booting)
	if err != nil {
		return handler.Result{}
	}
	defer func() { _ = h.End(c) }()
	return c.handle(ctx, r, record)
}
