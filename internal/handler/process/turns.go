package process

import (
	"sync"
	"time"
)

const longReply, longestTurn = 1 << 20, 10 * time.Second

// readingLong lets one long reply be read at a time. Many slots that write without end would otherwise each fill the memory of one reply.
var readingLong = make(turns, 1)

type turns chan struct{}

// await waits for a turn. That ends by itself after longestTurn, since a process may stall in the middle of its reply.
func (t turns) await() (end func()) {
	t <- struct{}{}
	end = sync.OnceFunc(func() { <-t })
	time.AfterFunc(longestTurn, end)
	return end
}
