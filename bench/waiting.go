package main

import (
	"bufio"
	"fmt"
	"maps"
	"net"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	callers     = 32
	serviceTime = 20 * time.Millisecond
)

// service answers each line after serviceTime. A line is the id of the caller's process.
type service struct {
	net.Listener
	answers atomic.Int64
	mu      sync.Mutex
	pids    map[int]bool
}

func startService() *service {
	s := &service{Listener: must(net.Listen("tcp", "127.0.0.1:0")), pids: map[int]bool{}}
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
		time.Sleep(serviceTime)
		_, _ = conn.Write([]byte("\n"))
	}
}

func (s *service) callers() []int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.pids))
}

// serverTime returns the CPU time of the server's processes that are there now.
func (b *bench) serverTime() (total time.Duration) {
	rows, _ := b.conn.Query(b.ctx, "SELECT pid FROM pg_stat_activity WHERE backend_type <> 'autovacuum worker'")
	for _, pid := range must(pgx.CollectRows(rows, pgx.RowTo[int])) {
		total += cpuTime(pid)
	}
	return total
}

// waiting measures for some seconds, once every process is at work.
func (b *bench) waiting() {
	const window = 5 * time.Second
	shop := b.shop("Call")
	fleet := func(name string, processes int, program string, args ...string) multiSide {
		return multiSide{name, func() []float64 {
			b.prepare("async", many/2)
			s := startService()
			defer func() { check(s.Close()) }()
			var started []*exec.Cmd
			defer func() {
				for _, cmd := range started {
					check(cmd.Process.Signal(syscall.SIGTERM))
				}
				for _, cmd := range started {
					_ = cmd.Wait() // a PHP without pcntl dies of the signal
				}
			}()
			for range processes {
				cmd := shop.command(program, args...)
				cmd.Env = append(cmd.Env, "SERVICE="+s.Addr().String())
				check(cmd.Start())
				started = append(started, cmd)
			}
			waitUntil("every process calls the service", func() bool { return len(s.callers()) == callers })
			time.Sleep(time.Second)
			answers, spent, start := s.answers.Load(), b.serverTime(), time.Now()
			time.Sleep(window)
			handled, took := float64(s.answers.Load()-answers), time.Since(start)
			spent = b.serverTime() - spent

			pids, megabytes := s.callers(), 0.0
			if processes == 1 {
				pids = append(pids, started[0].Process.Pid)
			}
			for _, pid := range pids {
				megabytes += procMegabytes(pid, "smaps_rollup", "Pss:")
			}
			connections := b.number("SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'")
			return []float64{handled / took.Seconds(), megabytes, float64(connections), float64(spent.Microseconds()) / handled}
		}}
	}
	f := b.compareAll("32 handlers that wait 20 ms on the network", []string{
		"messages/s, where 1,600 is the limit", "MB of all the workers' processes", "connections", "µs of the database's CPU for each message",
	},
		fleet("32 of messenger:consume", callers, "php", "bin/console", "messenger:consume", "async"),
		fleet("32 with "+fetchSize, callers, "php", "bin/console", "messenger:consume", "async", fetchSize),
		fleet("msgctl --concurrency=32", 1, b.tools.Msgctl, "consume", "async", "-q", fmt.Sprint("--concurrency=", callers)),
		fleet("msgctl with "+fetchSize+" too", 1, b.tools.Msgctl, "consume", "async", "-q", fmt.Sprint("--concurrency=", callers), fetchSize))
	b.draw("32 Symfony handlers that wait 20 ms", f[0]...)
}
