package redis

import (
	"context"
	"fmt"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"msgctl/internal/transport"
)

// inOrderScript gives the consumer ARGV[2] the ids of up to ARGV[4] entries. While any entries are pending, it
// gives only those. Each of them must be this consumer's own, or its consumer must have been silent for its lease,
// which is ARGV[3] for a Symfony worker. Otherwise the script gives "" and the name of that other consumer.
var inOrderScript = goredis.NewScript(luaHelpers + `
local consumer, ids = ARGV[2], {}
local pending = redis.call('XPENDING', stream, group, '-', '+', ARGV[4])
for _, p in ipairs(pending) do
  if p[2] ~= consumer and p[3] < tonumber(string.match(p[2], '^msgctl%-(%d+)%-') or ARGV[3]) then return {'', p[2]} end
end
for _, p in ipairs(pending) do
  redis.call('XCLAIM', stream, group, consumer, 0, p[1], 'JUSTID')
  ids[#ids + 1] = p[1]
end
local read = #pending == 0 and redis.call('XREADGROUP', 'GROUP', group, consumer, 'COUNT', ARGV[4], 'STREAMS', stream, '>')
for _, entry in ipairs(read and read[1][2] or {}) do ids[#ids + 1] = entry[1] end
return ids`)

// ClaimInOrder implements broker.SoleClaimer. Whoever has entries pending is the one reader.
func (d *Driver) ClaimInOrder(ctx context.Context, limit transport.Limit) (transport.Batch, error) {
	return d.claimBy(ctx, limit, d.claimInOrder)
}

func (d *Driver) claimInOrder(ctx context.Context, limit transport.Limit) (batch transport.Batch, err error) {
	s := d.settings
	batch.NextDue, err = d.promote(ctx, limit)
	if err != nil {
		return batch, err
	}
	count := max(min(limit.Count, maxRead, limit.Bytes/(d.largest+1)), 1)
	ids, err := inOrderScript.Run(ctx, d.client, d.keys, s.Group, d.consumer, s.RedeliverTimeout.Milliseconds(), count).StringSlice()
	if err != nil || len(ids) == 0 {
		return batch, err
	}
	if ids[0] == "" {
		batch.Unsure = true
		if !strings.HasPrefix(ids[1], ownPrefix) {
			batch.Warning = fmt.Sprintf("the consumer %.100q holds an earlier message, "+
				"which is taken over after redeliver_timeout: if it has died, lower that option", ids[1])
		}
		return batch, nil
	}
	entries, err := d.entriesOf(ctx, ids)
	if err != nil { // they stay pending, and so come first next time
		return batch, err
	}
	d.largest = 0
	for _, entry := range entries {
		m := d.hold(entry)
		batch.Messages, d.largest = append(batch.Messages, m), max(d.largest, m.Size)
	}
	batch.Unsure, batch.NextDue = true, time.Millisecond
	return batch, nil
}
