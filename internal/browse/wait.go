package browse

import (
	"cmp"
	"context"

	"msgctl/internal/fleet"
	"msgctl/internal/transport"
)

// Wait is what a message is waiting for. The values are public.
type Wait string

// The waits. The first that applies counts.
const (
	ForPause  Wait = "pause"
	ForDelay  Wait = "delay"
	ForRetry  Wait = "retry"
	ForOutage Wait = "outage"
	ForKey    Wait = "key"
	ForLimit  Wait = "limit"
	ForWorker Wait = "worker"
	ForTurn   Wait = "turn"
)

// waitOf takes nil for consumers that are not known.
func waitOf(e *Entry, consumers *transport.Consumers, o transport.Obstacle, atLimit bool) Wait {
	known := cmp.Or(consumers, &transport.Consumers{Workers: 1})
	isDelayed, isPostponed := e.Waited < 0, !e.Postponement().First.IsZero()
	switch {
	case known.Paused:
		return ForPause
	case isDelayed && !isPostponed && (e.Envelope == nil || e.Envelope.RetryCount() == 0):
		return ForDelay
	case isDelayed && !isPostponed:
		return ForRetry
	case isDelayed || known.Breakers > 0 && known.Breakers == known.Workers:
		return ForOutage
	case o.Failure != "" || o.First != "" && o.First != e.ID:
		return ForKey
	case o.AtLimit || atLimit:
		return ForLimit
	case known.Workers == 0:
		return ForWorker
	default:
		return ForTurn
	}
}

// consumers returns nil if they cannot be known. The messages are shown all the same.
func (s *Selection) consumers(ctx context.Context) *transport.Consumers {
	db, err := s.Set.Home(s.Transport)
	if err != nil || s.HasFailures() {
		return nil
	}
	found, _ := fleet.Consumers(ctx, db, cmp.Or(s.Transport.WaitsFor, s.Transport))
	return found
}
