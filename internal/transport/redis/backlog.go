package redis

import (
	"context"
	"fmt"
	"strconv"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"msgctl/internal/envelope"
	"msgctl/internal/transport"
)

// countScript counts the entries after ARGV[2], for when Redis does not know a group's lag. If there are few entries
// up to ARGV[2], as when acknowledged entries are deleted, it subtracts those from the stream's length instead.
var countScript = goredis.NewScript(luaHelpers + `
local before = #redis.call('XRANGE', stream, '-', ARGV[2], 'COUNT', 10000)
if before < 10000 then return redis.call('XLEN', stream) - before end
local n, from = 0, ARGV[2]
while true do
  local page = redis.call('XRANGE', stream, '(' .. from, '+', 'COUNT', 1000)
  if #page == 0 then return n end
  n, from = n + #page, page[#page][1]
end`)

// Backlog implements broker.Driver. A delayed message that is due counts as ready.
func (d *Driver) Backlog(ctx context.Context) (transport.Backlog, error) {
	b, err := d.backlog(ctx)
	if err == nil {
		err = d.addPostponed(ctx, &b)
	}
	return b, d.explain(err)
}

// postponedScript looks for the note ARGV[4] in the first ARGV[3] of the delayed, the pending and the unread messages. It returns
// how many of those with the note are not due at ARGV[2], how many there are in all, and the earliest time at which one was ready.
// The note ARGV[5] counts toward that time too.
var postponedScript = goredis.NewScript(luaHelpers + `
local waiting, all, earliest = 0, 0, ''
local function readNote(text, note)
  local at = text and string.find(text, note, 1, true)
  local since = at and string.match(text, '^[\\":]+([%d-]+T[%d:]+Z)', at + #note)
  if since and (earliest == '' or since < earliest) then earliest = since end
  return since
end
local function read(text)
  readNote(text, ARGV[5])
  local postponed = readNote(text, ARGV[4])
  if postponed then all = all + 1 end
  return postponed
end
local function readEntries(from, to)
  for _, entry in ipairs(redis.call('XRANGE', stream, from, to, 'COUNT', ARGV[3])) do read(entry[2][2]) end
end
local members = redis.call('ZRANGE', delayed, 0, ARGV[3] - 1, 'WITHSCORES')
for i = 1, #members, 2 do
  if read(members[i]) and tonumber(members[i + 1]) > tonumber(ARGV[2]) then waiting = waiting + 1 end
end
for _, pending in ipairs(redis.call('XPENDING', stream, group, '-', '+', ARGV[3])) do readEntries(pending[1], pending[1]) end
for _, g in ipairs(redis.call('XINFO', 'GROUPS', stream)) do
  g = map(g)
  if g.name == group then readEntries('(' .. g['last-delivered-id'], '+') end
end
return {waiting, all, earliest}`)

// addPostponed reads only the messages that are next, since Redis does nothing else meanwhile.
func (d *Driver) addPostponed(ctx context.Context, b *transport.Backlog) error {
	const sample = 1000
	found, err := postponedScript.Run(ctx, d.client, d.keys, d.settings.Group,
		time.Now().UnixMilli(), sample, envelope.ReadySinceNote, envelope.OverdueNote).Slice()
	if err != nil {
		return err
	}
	b.Postponed, _ = found[0].(int64)
	b.PostponedInAnyState, _ = found[1].(int64)
	if since, err := time.Parse(time.RFC3339, fmt.Sprint(found[2])); err == nil {
		b.OldestAge = max(b.OldestAge, time.Since(since).Truncate(time.Second))
	}
	return nil
}

// latePageScript counts up to 1000 of the entries after ARGV[1] and up to ARGV[2], and gives the id of the last.
var latePageScript = goredis.NewScript(luaHelpers + `
local page = redis.call('XRANGE', stream, '(' .. ARGV[1], ARGV[2], 'COUNT', 1000)
return {#page, #page > 0 and page[#page][1] or ''}`)

// CountLate implements transport.LateCounter.
func (d *Driver) CountLate(ctx context.Context, limit time.Duration) (int64, error) {
	g, _, err := d.group(ctx)
	if err != nil {
		return 0, d.explain(err)
	}
	until := strconv.FormatInt(time.Now().Add(-limit).UnixMilli(), 10)
	late, err := d.client.ZCount(ctx, d.keys[1], "-inf", until).Result()
	for after := g.LastDeliveredID; err == nil && after != ""; {
		var page []any
		page, err = latePageScript.Run(ctx, d.client, d.keys, after, until).Slice()
		if err == nil {
			count, _ := page[0].(int64)
			late, after = late+count, fmt.Sprint(page[1])
		}
	}
	return late, d.explain(err)
}

// CountReady implements transport.Holder.
func (d *Driver) CountReady(ctx context.Context, limit int) (int, error) {
	b, err := d.backlog(ctx)
	return int(min(b.Ready, int64(limit))), d.explain(err)
}

func (d *Driver) backlog(ctx context.Context) (b transport.Backlog, err error) {
	g, _, err := d.group(ctx)
	if err != nil {
		return b, err
	}
	now, pipe := time.Now(), d.client.Pipeline()
	until := strconv.FormatInt(now.UnixMilli(), 10)
	first := pipe.XRangeN(ctx, d.settings.Stream, "("+g.LastDeliveredID, "+", 1)
	due := pipe.ZCount(ctx, d.keys[1], "-inf", until)
	delayed := pipe.ZCount(ctx, d.keys[1], "("+until, "+inf")
	soonest := pipe.ZRangeWithScores(ctx, d.keys[1], 0, 0)
	if _, err := pipe.Exec(ctx); err != nil {
		return b, err
	}
	b = transport.Backlog{Ready: due.Val(), Delayed: delayed.Val(), InFlight: g.Pending, Expired: transport.Unknown}
	oldest := now.UnixMilli()
	for _, z := range soonest.Val() {
		oldest = min(oldest, int64(z.Score))
	}
	for _, entry := range first.Val() {
		oldest = min(oldest, addedAt(entry))
		if g.Lag <= 0 {
			g.Lag, err = countScript.Run(ctx, d.client, d.keys, g.Name, g.LastDeliveredID).Int64()
		}
		b.Ready += g.Lag
	}
	b.OldestAge = now.Sub(time.UnixMilli(oldest)).Truncate(time.Second)
	return b, err
}
