package postgres

import (
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"msgctl/internal/transport"
)

// afterCursorSQL lets Symfony's composite index start at the row after $7 and $8.
const afterCursorSQL = `available_at >= $7 AND delivered_at IS NULL AND id > $8`

const (
	// A scan from the start that takes longer than slowScan is not repeated for rescanRest times as long, up to maxRescanRest.
	slowScan      = 10 * time.Millisecond
	rescanRest    = 20
	maxRescanRest = 5 * time.Second
)

// cursor remembers where the last claim ended. While an old snapshot keeps vacuum from removing handled
// rows, a scan from the start has to pass them all. A scan from the cursor does not, but it misses rows
// that turn up behind the cursor. So the cursor is used only between scans from the start.
type cursor[Position any] struct {
	mu       sync.Mutex
	at       *Position
	rescanAt time.Time
}

// position is a place in a queue.
type position struct {
	availableAt pgtype.Timestamp
	id          int64
}

// positionAfter returns nil if there are no messages.
func positionAfter(taken []*transport.Message) *position {
	if len(taken) == 0 {
		return nil
	}
	last := receiptOf(taken[len(taken)-1])
	return &position{last.availableAt, last.id}
}

// position returns nil if it is time to scan from the start.
func (c *cursor[Position]) position() *Position {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Now().After(c.rescanAt) {
		return nil
	}
	return c.at
}

func (c *cursor[Position]) advance(to *Position, fromStart bool, took time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.at = to
	if fromStart && took > slowScan {
		c.rescanAt = time.Now().Add(min(rescanRest*took, maxRescanRest))
	}
}

// rewind makes the next scan begin at the start. It is for when we have put rows back ourselves.
func (c *cursor[Position]) rewind() { c.advance(nil, false, 0) }
