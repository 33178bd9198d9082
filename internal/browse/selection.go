// Package browse finds stored messages and their history, within one transport or across many. It only reads.
package browse

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"msgctl/internal/config"
	"msgctl/internal/transport"
	"msgctl/internal/transport/connect"
)

// PageLimit bounds the memory of a command, and the rows in one transaction.
var PageLimit = transport.Limit{Count: 1000, Bytes: 8 << 20}

// Selection is the messages that match a filter, among those that were
// there when it was made.
type Selection struct {
	Transport *config.Transport

	Config *config.Config
	Set    *connect.Set
	Filter Filter
	Queues []*Queue // the transport's own comes first
	end    *place   // nil unless EndAt has set one
}

// place is where a message stands in a selection.
type place struct {
	queue int
	id    string
}

func (p place) compare(other place) int {
	return cmp.Or(p.queue-other.queue, transport.CompareIDs(p.id, other.id))
}

// Queue is a transport, or a failure transport's queue of rows set aside.
type Queue struct {
	transport.Browser
	Settings *config.Transport

	config         *config.Config
	owner          *config.Transport // it differs from Settings for the rows set aside
	aside, pending bool
	list           transport.Listing
}

// FailureTransport returns the failure transport of that name, or the default one for "".
func FailureTransport(cfg *config.Config, name string) (*config.Transport, error) {
	known := cfg.FailureTransports()
	switch {
	case name == "" && (len(known) == 1 || slices.Contains(known, cfg.FailureTransport)):
		return cfg.Transport(known[0])
	case len(known) == 0:
		return nil, fmt.Errorf("no failure transport is configured: set failure_transport in %s", config.FileName)
	case name == "":
		return nil, fmt.Errorf("there are several failure transports: pass --transport with one of %s", strings.Join(known, ", "))
	case !cfg.TakesFailures(name):
		return nil, fmt.Errorf("%q is not a failure transport: pass --transport with one of %s", name, strings.Join(known, ", "))
	default:
		return cfg.Transport(name)
	}
}

// Named returns a transport, or the waiting queue of one.
func Named(cfg *config.Config, name string) (*config.Transport, error) {
	if base, aside := strings.CutSuffix(name, config.UndecodableSuffix); aside && cfg.TakesFailures(base) {
		return nil, fmt.Errorf("the rows that were set aside are listed with the failures: use msgctl failed:show --transport %s", base)
	} else if waiting := cfg.WaitingQueue(name); waiting != nil {
		return waiting, nil
	}
	return cfg.Transport(name)
}

// CanSelect reports whether a transport's messages can be read without taking them.
func CanSelect(cfg *config.Config, t *config.Transport) bool {
	return t.Kind == config.Doctrine || t.Kind == "redis" && cfg.TakesFailures(t.Name)
}

// Select fixes the messages of a transport that a command works on. Those of a failure transport include the rows set aside.
func Select(ctx context.Context, cfg *config.Config, set *connect.Set, t *config.Transport, filter Filter) (*Selection, error) {
	s := &Selection{Transport: t, Config: cfg, Set: set, Filter: filter}
	queues := []*config.Transport{t}
	if cfg.TakesFailures(t.Name) {
		queues = append(queues, cfg.Undecodable(t))
	}
	for _, settings := range queues {
		opened, err := set.Open(settings)
		if err != nil {
			return nil, err
		}
		browser, ok := opened.(transport.Browser)
		if !ok || !CanSelect(cfg, t) {
			return nil, fmt.Errorf("the messages of transport %q cannot be read without taking them: "+
				"only those of a doctrine:// transport, and failures on Redis, can", t.Name)
		}
		q := &Queue{config: cfg, Settings: settings, owner: t, aside: settings != t, pending: len(queues) == 1, Browser: browser}
		q.list, err = browser.Browse(ctx, filter.IDs)
		if err != nil {
			return nil, err
		}
		s.Queues = append(s.Queues, q)
	}
	return s, nil
}

// Total counts all the messages of the failure transport, whatever the filter.
func (s *Selection) Total(ctx context.Context) (int64, error) {
	var total int64
	for _, q := range s.Queues {
		b, err := q.Backlog(ctx)
		if err != nil {
			return 0, err
		}
		total += b.Total()
	}
	return total, nil
}

// HasFailures reports whether the selection is from a failure transport.
func (s *Selection) HasFailures() bool { return !s.Queues[0].pending }

// CheckWrite reports why the messages could not be changed.
func (s *Selection) CheckWrite(ctx context.Context) error { return s.Queues[0].CheckReceive(ctx) }

// Cursor reads a selection once, a page at a time.
type Cursor struct {
	*Selection
	// Progress, if set, is told after each page how many messages have been looked at.
	Progress func(read int64)

	read  int64
	queue int
	after *transport.Message
	seen  map[string]bool // of the filter's ids
	count int
	last  place // of the entries
	// Similar has a few classes that the filter may have been meant for.
	Similar []string
	Gaps    Gaps
}

// EndAt ends the selection at the last entry that c has read. Otherwise, under a limit, a later message
// that the operator has not confirmed could take the place of one that has gone since.
func (s *Selection) EndAt(c *Cursor) { s.end = &c.last }

// Cursor starts at the first message.
func (s *Selection) Cursor() *Cursor { return &Cursor{Selection: s, seen: map[string]bool{}} }

// Next returns some entries of one queue, or none at the end. It may be called again after an error.
func (c *Cursor) Next(ctx context.Context) ([]*Entry, error) {
	var entries []*Entry
	for len(entries) == 0 && c.queue < len(c.Queues) && !c.full() {
		q := c.Queues[c.queue]
		page, err := q.list.Page(ctx, c.after, c.pageLimit())
		if err != nil {
			return nil, err
		}
		if len(page) == 0 {
			c.queue, c.after = c.queue+1, nil
		}
		c.advance(len(page))
		for _, m := range page {
			c.after = m
			if len(c.Filter.IDs) > 0 {
				c.seen[m.ID] = true
			}
			at, e := place{c.queue, m.ID}, newEntry(q, m)
			if len(c.Similar) < 3 && c.Filter.Class != "" && c.Filter.resembles(e.Type) && !slices.Contains(c.Similar, e.Type) {
				c.Similar = append(c.Similar, e.Type)
			}
			if c.full() {
				break
			}
			answer := c.Filter.matches(e)
			c.Gaps.Note(e, c.Filter.Where, answer)
			if answer == Yes && (c.end == nil || at.compare(*c.end) <= 0) {
				c.count, c.last, entries = c.count+1, at, append(entries, e)
			}
		}
	}
	return entries, nil
}

func (c *Cursor) pageLimit() transport.Limit {
	limit := PageLimit
	if c.Filter.Limit > 0 && !c.Filter.Narrows() && c.end == nil {
		limit.Count = min(limit.Count, c.Filter.Limit-c.count)
	}
	return limit
}

// Purge deletes unread those of the messages for which that is possible, if all are selected. Next then gives the rest.
func (c *Cursor) Purge(ctx context.Context, spare string, deleted func(count int)) error {
	if c.Filter.Narrows() || c.Filter.Limit > 0 || len(c.Filter.IDs) > 0 {
		return nil
	}
	for _, q := range c.Queues {
		purger, purges := q.list.(transport.Purger)
		if !purges {
			continue
		}
		err := purger.Purge(ctx, spare, func(count int) {
			deleted(count)
			c.advance(count)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *Cursor) advance(count int) {
	c.read += int64(count)
	if c.Progress != nil {
		c.Progress(c.read)
	}
}

func (c *Cursor) full() bool { return c.Filter.Limit > 0 && c.count >= c.Filter.Limit }

// Each calls fn with every page.
func (c *Cursor) Each(ctx context.Context, fn func([]*Entry) error) error {
	for {
		entries, err := c.Next(ctx)
		if err != nil || len(entries) == 0 {
			return err
		}
		if err := fn(entries); err != nil {
			return err
		}
	}
}

// Count returns how many entries have been read.
func (c *Cursor) Count() int { return c.count }

// AbsentFields returns the fields of the filter that none of the messages had.
func (c *Cursor) AbsentFields() []string { return c.Gaps.Absent(c.Filter.Where) }

// Missing returns the filter's ids that were not found, once all is read.
func (c *Cursor) Missing() []string {
	if c.queue < len(c.Queues) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(c.Filter.IDs), func(id string) bool { return c.seen[id] })
}
