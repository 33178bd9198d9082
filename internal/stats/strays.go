package stats

import (
	"context"
	"slices"
	"strings"

	"msgctl/internal/config"
	"msgctl/internal/transport/connect"
)

// Strays returns the queues that have rows in a transport's table, and that no transport names. A table that cannot be read is left out.
func Strays(ctx context.Context, cfg *config.Config, set *connect.Set) (strays []*config.Transport) {
	for i, t := range cfg.Transports {
		isFirstInTable := !slices.ContainsFunc(cfg.Transports[:i], func(other *config.Transport) bool { return cfg.SameTable(t, other) })
		if t.Kind != config.Doctrine || t.Err != nil || !isFirstInTable {
			continue
		}
		db, err := set.Store(t.Queue.Connection)
		if err != nil {
			continue
		}
		names, _ := db.Queue(t.Queue).QueueNames(ctx)
		for _, name := range names {
			if stray := cfg.QueueBeside(t, name); !isKnown(cfg, stray) {
				strays = append(strays, stray)
			}
		}
	}
	return strays
}

func isKnown(cfg *config.Config, queue *config.Transport) bool {
	if queue.Name == config.FallbackFailureQueue || strings.HasSuffix(queue.Name, config.UndecodableSuffix) {
		return true
	}
	return slices.ContainsFunc(cfg.Transports, func(t *config.Transport) bool {
		waiting := cfg.WaitingQueueOf(t)
		return cfg.SameQueue(t, queue) || waiting != nil && cfg.SameQueue(waiting, queue)
	})
}
