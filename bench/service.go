package main

import (
	"bufio"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// service answers each line after a while. A line is the id of the caller's process.
type service struct {
	net.Listener
	delay   time.Duration
	closed  chan struct{}
	answers atomic.Int64
	mu      sync.Mutex
	pids    map[int]bool
}

func startService(delay time.Duration) *service {
	s := &service{Listener: must(net.Listen("tcp", "127.0.0.1:0")), delay: delay, closed: make(chan struct{}), pids: map[int]bool{}}
	go func() {
		for conn, err := s.Accept(); err == nil; conn, err = s.Accept() {
			go s.serve(conn)
		}
	}()
	return s
}

func (s *service) serve(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	for lines, pid := bufio.NewReader(conn), 0; ; s.answers.Add(1) {
		if _, err := fmt.Fscanln(lines, &pid); err != nil {
			return
		}
		s.mu.Lock()
		s.pids[pid] = true
		s.mu.Unlock()
		select {
		case <-time.After(s.delay):
		case <-s.closed:
		}
		_, _ = conn.Write([]byte("\n"))
	}
}

func (s *service) callers() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.pids)
}

// close answers those who still call at once.
func (s *service) close() {
	close(s.closed)
	check(s.Close())
}
