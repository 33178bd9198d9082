package doctor

import (
	"context"
	"maps"
	"slices"
	"strings"

	"msgctl/internal/browse"
	"msgctl/internal/config"
)

// keys finds the waiting messages that lack the field of their transport's key, before a worker meets them.
func (e *exam) keys(ctx context.Context) {
	for _, table := range e.tables {
		for _, t := range table.transports {
			if t.Key == nil || e.config.CheckKeys(t) != nil {
				continue
			}
			lacking, err := e.lackingKeys(ctx, t)
			e.ok(err)
			fate := "have no turn of their own and no limit per key"
			if t.Ordered {
				fate = "will fail"
			}
			for _, l := range slices.SortedFunc(maps.Keys(lacking), lack.compare) {
				e.find("Correct the transport's key, or exempt that type there with ~.",
					"%d of the messages of %q are a %.200s without the field %q of their key, so they %s",
					lacking[l], t.Name, l.messageType, l.field, fate)
			}
		}
	}
}

// lack is a type of message that lacks a field.
type lack struct{ messageType, field string }

func (l lack) compare(other lack) int { return strings.Compare(l.messageType, other.messageType) }

func (e *exam) lackingKeys(ctx context.Context, t *config.Transport) (map[lack]int, error) {
	const maxTypes = 20
	selection, err := browse.Select(ctx, e.config, e.set, t, browse.Filter{})
	if err != nil {
		return nil, err
	}
	lacking := map[lack]int{}
	return lacking, selection.Cursor().Each(ctx, func(entries []*browse.Entry) error {
		for _, entry := range entries {
			_, field := e.config.KeyOf(t, entry.Envelope)
			if l := (lack{entry.Type, field}); field != "" && (lacking[l] > 0 || len(lacking) < maxTypes) {
				lacking[l]++
			}
		}
		return nil
	})
}
