package main

import (
	"fmt"
	"msgctl/internal/testenv"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
)

const callers = 32

// serverTime returns the CPU time of the server's processes that are there now.
func (b *bench) serverTime() (total time.Duration) {
	rows, _ := b.conn.Query(b.ctx, "SELECT pid FROM pg_stat_activity WHERE backend_type <> 'autovacuum worker'")
	for _, pid := range must(pgx.CollectRows(rows, pgx.RowTo[int])) {
		total += cpuTime(pid)
	}
	return total
}

// fleet is a way of running so many slots: so many processes of a command.
type fleet struct {
	name             string
	slots, processes int
	command          []string
}

func symfonyFleet(workers int, flags ...string) fleet {
	name := strings.TrimSpace(fmt.Sprintf("%d of messenger:consume %s", workers, strings.Join(flags, " ")))
	return fleet{name, workers, workers, append([]string{"php", "bin/console", "messenger:consume", "async"}, flags...)}
}

func (b *bench) ourFleet(slots int) fleet {
	concurrency := fmt.Sprint("--concurrency=", slots)
	return fleet{"msgctl " + concurrency, slots, 1, []string{b.tools.Msgctl, "consume", "async", "-q", concurrency}}
}

// observe runs a fleet against a service that takes so long. Once every slot has called, it gives look the fleet's processes.
func (b *bench) observe(shop *bench, f fleet, serviceTime time.Duration, look func(s *service, pids []int)) {
	b.prepare("async", many/2)
	s := startService(serviceTime)
	var started []*exec.Cmd
	defer func() {
		for _, cmd := range started {
			check(cmd.Process.Signal(syscall.SIGTERM))
		}
		s.close()
		for _, cmd := range started {
			_ = cmd.Wait() // a PHP without pcntl dies of the signal
		}
	}()
	for range f.processes {
		cmd := shop.command(f.command[0], f.command[1:]...)
		cmd.Env = append(cmd.Env, "SERVICE="+s.Addr().String())
		check(cmd.Start())
		started = append(started, cmd)
	}
	waitUntil("every slot calls the service", func() bool { return s.callers() == f.slots })
	var pids []int
	for _, cmd := range started {
		pids = append(pids, testenv.Family(cmd.Process.Pid)...)
	}
	look(s, pids)
}

// Where compareFleets has each unit.
const (
	inRate = iota
	inMemory
)

// compareFleets measures for some seconds, once every slot is at work.
func (b *bench) compareFleets(title string, shop *bench, serviceTime time.Duration, fleets ...fleet) [][]figure {
	const window = 5 * time.Second
	var sides []multiSide
	for _, f := range fleets {
		sides = append(sides, multiSide{f.name, func() (figures []float64) {
			b.observe(shop, f, serviceTime, func(s *service, pids []int) {
				time.Sleep(2 * time.Second)
				answers, spent, start := s.answers.Load(), b.serverTime(), time.Now()
				time.Sleep(window)
				handled, took := float64(s.answers.Load()-answers), time.Since(start)
				spent = b.serverTime() - spent
				megabytes := 0.0
				for _, pid := range pids {
					megabytes += procMegabytes(pid, "smaps_rollup", "Pss:")
				}
				connections := b.number("SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'")
				figures = []float64{handled / took.Seconds(), megabytes, float64(connections), float64(spent.Microseconds()) / handled}
			})
			return figures
		}})
	}
	units := []string{"messages/s", "MB of all the workers' processes", "connections", "µs of the database's CPU for each message"}
	return b.compareAll(title, units, sides...)
}

func (b *bench) waiting() {
	f := b.compareFleets("32 handlers of the shop that wait 20 ms", b.shop("Call"), 20*time.Millisecond,
		symfonyFleet(callers), symfonyFleet(callers, fetchSize), b.ourFleet(callers),
		fleet{"Limit: 32 of Symfony's Worker fed from memory", callers, callers, []string{"php", "bin/console", "messenger:consume", "memory"}})
	b.report("the limit over "+fetchSize, ratio(f[inRate][3], f[inRate][1]))
	b.beyondReach("rate over "+fetchSize, ratio(f[inRate][2], f[inRate][1]), 1.05)
	b.target("rate over the limit", ratio(f[inRate][2], f[inRate][3]), 0.95, 0.99)
	b.target("memory over "+fetchSize, ratio(f[inMemory][2], f[inMemory][1]), 0.35, 0.25)
	b.draw("32 Symfony handlers that wait 20 ms", f[inRate][:3]...)
}

func (b *bench) largeApplication() {
	const manyCallers = 256
	shop := b.largeShop()
	f := b.compareFleets("Handlers that wait 100 ms, with 1,500 services", shop, 100*time.Millisecond,
		symfonyFleet(callers, fetchSize), b.ourFleet(callers), b.ourFleet(manyCallers))
	b.target("memory of 32 slots over 32 workers", ratio(f[inMemory][1], f[inMemory][0]), 0.2, 0.13)
	b.target("rate of 256 slots over 32 workers", ratio(f[inRate][2], f[inRate][0]), 4, 8)
	b.target("their memory over that of the workers", ratio(f[inMemory][2], f[inMemory][0]), 1, 0.99)
	b.draw("A large application's handlers that wait 100 ms", f[inRate]...)

	// The service does not answer, so each slot has booted and has begun one message.
	spentBy := func(f fleet) (spent time.Duration) {
		b.observe(shop, f, time.Hour, func(_ *service, pids []int) {
			for _, pid := range pids {
				spent += cpuTime(pid)
			}
		})
		return spent
	}
	oneMore := func(name string, of func(slots int) fleet) side {
		return side{name, func() float64 { return (spentBy(of(callers)) - spentBy(of(2))).Seconds() * 1000 / (callers - 2) }}
	}
	starts := b.compare("Starting one more slot, with 1,500 services", "ms of CPU",
		oneMore("messenger:consume", func(workers int) fleet { return symfonyFleet(workers) }), oneMore("msgctl", b.ourFleet))
	b.target("over messenger:consume", ratio(starts[1], starts[0]), 0.4, 0.25)
}
