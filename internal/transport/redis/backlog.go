package redis

import (
	"context"
	"strconv"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"msgctl/internal/transport"
)

// countScript counts the entries after ARGV[2], for when Redis does not know a group's lag.
// It counts those up to there instead if they are few, as they are when acknowledged ones are deleted.
var countScript = goredis.NewScript(luaHelpers + `
local before = #redis.call('XRANGE', stream, '-', ARGV[2], 'COUNT', 10000)
if before < 10000 then return redis.call('XLEN', stream) - before end
local n, from = 0, ARGV[2]
while true do
  local page = redis.call('XRANGE', stream, '(' .. from, '+', 'COUNT', 1000)
  if #page == 0 then return n end
  n, from = n + #page, page[#page][1]
end`)

// Backlog implements broker.Wire. A delayed message that is due counts as ready.
func (w *Wire) Backlog(ctx context.Context) (transport.Backlog, error) {
	b, err := w.backlog(ctx)
	return b, w.explain(err)
}

// CountReady implements transport.Holder.
func (w *Wire) CountReady(ctx context.Context, limit int) (int, error) {
	b, err := w.Backlog(ctx)
	return int(min(b.Ready, int64(limit))), err
}

func (w *Wire) backlog(ctx context.Context) (b transport.Backlog, err error) {
	g, _, err := w.group(ctx)
	if err != nil {
		return b, err
	}
	now, pipe := time.Now(), w.client.Pipeline()
	until := strconv.FormatInt(now.UnixMilli(), 10)
	first := pipe.XRangeN(ctx, w.settings.Stream, "("+g.LastDeliveredID, "+", 1)
	due, delayed, soonest := pipe.ZCount(ctx, w.keys[1], "-inf", until), pipe.ZCount(ctx, w.keys[1], "("+until, "+inf"), pipe.ZRangeWithScores(ctx, w.keys[1], 0, 0)
	if _, err := pipe.Exec(ctx); err != nil {
		return b, err
	}
	b = transport.Backlog{Ready: due.Val(), Delayed: delayed.Val(), InFlight: g.Pending, Expired: transport.Unknown}
	oldest := now.UnixMilli()
	for _, z := range soonest.Val() {
		oldest = min(oldest, int64(z.Score))
	}
	for _, entry := range first.Val() {
		if oldest = min(oldest, addedAt(entry)); g.Lag <= 0 {
			g.Lag, err = countScript.Run(ctx, w.client, w.keys, g.Name, g.LastDeliveredID).Int64()
		}
		b.Ready += g.Lag
	}
	b.OldestAge = now.Sub(time.UnixMilli(oldest)).Truncate(time.Second)
	return b, err
}
