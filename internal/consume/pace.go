package consume

import "time"

const (
	// batchTime is how much work is claimed for a slot, and how long a finished
	// message may wait to be settled with others.
	batchTime = 50 * time.Millisecond
	// staleTime is when the estimate has proved wrong, and unstarted claims go back.
	staleTime = 3 * batchTime

	// From streamCount messages on, a batch is claimed in halves, each while the slots work on the one before.
	streamCount = 32

	// MaxBatch is the most messages in one claim.
	MaxBatch = 2000
	// maxBytes is how much a worker holds, give or take one message for each slot.
	maxBytes = 16 << 20
)

// pace sizes one transport's batches by how long its recent messages took.
type pace struct {
	average time.Duration
	at      time.Time // of the latest
	proven  int       // messages finished since the estimate was last wrong
}

func (p *pace) observe(took time.Duration) {
	if p.at = time.Now(); p.average == 0 {
		p.average = took
	}
	p.average = max(p.average+(took-p.average)/8, 1)
	if p.proven = min(p.proven+1, MaxBatch); took > batchTime {
		p.proven = 0
	}
}

// perSlot starts at one, and grows only as fast as the evidence does.
func (p *pace) perSlot() int {
	if p.proven == 0 {
		return 1
	}
	return max(1, min(int(batchTime/p.average), 2*p.proven))
}

// backoff spaces out tries of something that keeps failing.
type backoff struct {
	delay time.Duration
	until time.Time
}

func (b *backoff) fail() {
	const limit = 2 * time.Second
	b.delay = min(max(2*b.delay, limit/16), limit)
	b.until = time.Now().Add(b.delay)
}

func (b *backoff) reset() { *b = backoff{} }

func (b *backoff) waiting(now time.Time) bool { return now.Before(b.until) }

// streak pauses a transport whose handler keeps answering "unavailable". A few
// such answers may be about single messages, and must not let a later transport go first.
type streak struct {
	count int
	last  time.Time
	until time.Time
}

func (s *streak) add() {
	// The pause is short, because it holds up the transport's other messages too.
	const tolerated, pause = 4, 200 * time.Millisecond
	now := time.Now()
	if now.Sub(s.last) > time.Second {
		s.count = 0
	}
	if s.count, s.last = s.count+1, now; s.count > tolerated {
		s.until = now.Add(pause)
	}
}
