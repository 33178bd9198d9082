package sched

import (
	"math"
	"time"
)

// This file adds the handlers' processes to the simulation. They take time to boot, end now and then, and may fail to boot for a while.

const longestBoot = 5 * time.Second

type simPool struct {
	ready, busy int
	failing     bool
	boot        time.Duration // at most
	broken      *server       // no process boots during its faults
	shortAt     time.Time     // when it last had no idle process
}

func (w *world) poolOf(source int) *simPool { return w.pools[w.sources[source].Pool] }

func (w *world) bootPools(faulty bool) {
	w.pools = map[int]*simPool{0: {ready: math.MaxInt32}}
	for number := 1; number <= 2; number++ {
		w.pools[number] = &simPool{boot: oneOf(w, 100*time.Millisecond, longestBoot), broken: w.newServer(faulty && w.chance(30))}
		for range w.config.Slots.Max {
			w.boot(number)
		}
	}
}

func (w *world) boot(number int) {
	p := w.pools[number]
	w.after(p.boot/2+w.upTo(p.boot/2), func() {
		fails := false
		for _, f := range p.broken.faults {
			fails = fails || !w.now.Before(f.from) && w.now.Before(f.to)
		}
		if fails {
			w.after(time.Second, func() { w.boot(number) })
		} else {
			p.ready++
		}
		p.failing = p.ready == 0
		w.step(Ready{number, p.ready, p.failing})
	})
}

func (w *world) takeProcess(source int) {
	p := w.poolOf(source)
	p.busy++
	w.noteShortPools()
	w.require(p.busy <= p.ready, "a message is started for a process that is not ready")
}

// leaveProcess comes before a slot's last answer.
func (w *world) leaveProcess(src *simSource) {
	p := w.pools[src.Pool]
	if src.Pool > 0 && w.random.IntN(200) == 0 {
		p.ready--
		w.step(Ready{Pool: src.Pool, Count: p.ready})
		w.boot(src.Pool)
	}
	p.busy--
}

func (w *world) noteShortPools() {
	for _, p := range w.pools {
		if p.busy >= p.ready {
			p.shortAt = w.now
		}
	}
}
