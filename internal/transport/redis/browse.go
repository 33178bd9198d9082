package redis

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"msgctl/internal/transport"
	"msgctl/internal/transport/broker"
)

// delayedPrefix starts the id of a member of the delay set, which makes it sort after every entry of the stream.
const delayedPrefix = "due"

func memberID(z goredis.Z) string {
	return fmt.Sprintf("%s%013.0f-%d", delayedPrefix, z.Score, crc32.ChecksumIEEE([]byte(z.Member.(string))))
}

// listing is the messages that were there when Browse was called.
type listing struct {
	*Driver
	only    []string    // ids, or none for all
	last    string      // of the stream
	delayed []goredis.Z // a score, with the id in place of the member
}

// Browse lists the entries that the group has not acknowledged, and then the delayed messages.
func (d *Driver) Browse(ctx context.Context, ids []string) (transport.Listing, error) {
	l := &listing{Driver: d, only: ids, last: "0-0"}
	newest, err := d.client.XRevRangeN(ctx, d.settings.Stream, "+", "-", 1).Result()
	if len(newest) > 0 {
		l.last = newest[0].ID
	}
	for cursor, more := uint64(0), err == nil; more; more = err == nil && cursor != 0 {
		var pairs []string
		pairs, cursor, err = d.client.ZScan(ctx, d.keys[1], cursor, "", maxRead).Result()
		for pair := range slices.Chunk(pairs, 2) {
			score, _ := strconv.ParseFloat(pair[1], 64)
			l.delayed = append(l.delayed, goredis.Z{Score: score, Member: memberID(goredis.Z{Score: score, Member: pair[0]})})
		}
	}
	slices.SortFunc(l.delayed, func(a, b goredis.Z) int { return transport.CompareIDs(a.Member.(string), b.Member.(string)) })
	l.delayed = slices.Compact(l.delayed) // a scan may repeat itself
	return l, d.explain(err)
}

func (l *listing) wants(id string) bool { return len(l.only) == 0 || slices.Contains(l.only, id) }

// Page implements transport.Listing.
func (l *listing) Page(ctx context.Context, after *transport.Message, limit transport.Limit) (page []*transport.Message, err error) {
	from, count := "0-0", min(limit.Count, maxRead)
	if after != nil {
		from = after.ID
	}
	for len(page) == 0 && err == nil && transport.CompareIDs(from, l.last) < 0 {
		page, from, err = l.entries(ctx, from, count)
	}
	if len(page) == 0 && err == nil {
		page, err = l.members(ctx, from, count)
	}
	return page, l.explain(err)
}

// entries reads on after an id, and returns the id to go on after.
func (l *listing) entries(ctx context.Context, from string, count int) (page []*transport.Message, next string, err error) {
	s := l.settings
	entries, err := l.client.XRangeN(ctx, s.Stream, "("+from, l.last, int64(count)).Result()
	if len(entries) == 0 {
		return nil, l.last, err
	}
	next = entries[len(entries)-1].ID
	group, _, err := l.group(ctx)
	var pending []goredis.XPendingExt
	if err == nil { // the count leaves room for pending ids whose entries are gone
		pending, err = l.client.XPendingExt(ctx, &goredis.XPendingExtArgs{
			Stream: s.Stream, Group: s.Group, Start: entries[0].ID, End: next, Count: 1 << 20,
		}).Result()
	}
	if err != nil && !lacksGroup(err) {
		return nil, next, err
	}
	for _, entry := range entries {
		i := slices.IndexFunc(pending, func(p goredis.XPendingExt) bool { return p.ID == entry.ID })
		if l.wants(entry.ID) && (i >= 0 || transport.CompareIDs(entry.ID, group.LastDeliveredID) > 0) {
			m := messageOf(entry)
			m.Claimed, m.Receipt.(*receipt).listed = i >= 0 && pending[i].Idle < l.leaseOf(pending[i].Consumer), true
			page = append(page, m)
		}
	}
	return page, next, nil
}

func (l *listing) members(ctx context.Context, from string, count int) (page []*transport.Message, err error) {
	start, found := slices.BinarySearchFunc(l.delayed, from, func(z goredis.Z, id string) int {
		return transport.CompareIDs(z.Member.(string), id)
	})
	if found {
		start++
	}
	for _, wanted := range l.delayed[start:] {
		if len(page) == count {
			break
		} else if !l.wants(wanted.Member.(string)) {
			continue
		}
		score := strconv.FormatFloat(wanted.Score, 'f', -1, 64)
		all, err := l.client.ZRangeArgsWithScores(ctx, goredis.ZRangeArgs{Key: l.keys[1], Start: score, Stop: score, ByScore: true}).Result()
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(all, func(z goredis.Z) bool { return memberID(z) == wanted.Member }); i >= 0 {
			member := all[i].Member.(string)
			m := broker.Unpack(wanted.Member.(string), member, &receipt{value: l.wrap(member), member: member, listed: true})
			m.Waited = time.Since(time.UnixMilli(int64(wanted.Score)))
			page = append(page, m)
		}
	}
	return page, nil
}

// leaseOf returns how long a consumer's silent claim holds.
func (d *Driver) leaseOf(consumer string) time.Duration {
	text, ours := strings.CutPrefix(consumer, ownPrefix)
	text, _, _ = strings.Cut(text, "-")
	if ms, err := strconv.ParseInt(text, 10, 64); ours && err == nil {
		return 2 * time.Duration(ms) * time.Millisecond
	}
	return d.settings.RedeliverTimeout
}

// claimListed claims listed messages, so that they can be settled like any other.
// A message that cannot be claimed is reported as lost when it is settled.
func (d *Driver) claimListed(ctx context.Context, messages []*transport.Message) error {
	var listed []*receipt
	args := []any{d.settings.Group, d.consumer, d.settings.RedeliverTimeout.Milliseconds()}
	for _, m := range messages {
		if r := m.Receipt.(*receipt); r.listed && r.member != "" {
			listed, args = append(listed, r), append(args, "", r.member, r.value)
		} else if r.listed {
			listed, args = append(listed, r), append(args, r.id, "", "")
		}
	}
	if len(listed) == 0 {
		return nil
	}
	d.claimed.Store(true)
	ids, err := claimListedScript.Run(ctx, d.client, d.keys, args...).StringSlice()
	for i, id := range ids {
		listed[i].id, listed[i].listed = id, false
	}
	return err
}
