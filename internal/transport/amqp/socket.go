package amqp

import (
	"net"
	"sync"
	"sync/atomic"
)

// gatherSize is how much of a pipeline's publishes goes out in one write.
const gatherSize = 32 << 10

// socket can gather small writes. The client flushes after each publish, which costs both sides a system call.
type socket struct {
	net.Conn
	gathering atomic.Bool

	mu      sync.Mutex
	waiting []byte
}

func (s *socket) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting = append(s.waiting, data...)
	if s.gathering.Load() && len(s.waiting) < gatherSize {
		return len(data), nil
	}
	_, err := s.Conn.Write(s.waiting)
	s.waiting = s.waiting[:0]
	if cap(s.waiting) > 4*gatherSize {
		s.waiting = nil
	}
	if err != nil {
		_ = s.Close() // so that nobody waits for an answer to what was gathered
		return 0, err
	}
	return len(data), nil
}

// flush sends what has been gathered. A failure shows as a closed connection.
func (s *socket) flush() { _, _ = s.Write(nil) }
