package sched

import (
	"flag"
	"slices"
	"testing"
)

var (
	seeds = flag.Uint64("seeds", 3000, "how many worlds to simulate")
	seed  = flag.Uint64("seed", 0, "simulate only this world, and log its steps")
)

func TestSimulation(t *testing.T) {
	first, last := uint64(1), *seeds
	if *seed > 0 {
		first, last = *seed, *seed
	} else if testing.Short() {
		last = 300
	}
	for n := first; n <= last && !t.Failed(); n++ {
		func() {
			defer func() {
				if failure := recover(); failure != nil {
					t.Errorf("%v\nreplay it with: go test ./internal/consume/sched -run 'TestSimulation$' -seed %d", failure, n)
				}
			}()
			w := newWorld(n)
			if *seed > 0 {
				w.log = t.Logf
				t.Logf("%+v", w.config)
				for i, s := range slices.Concat(w.tables, w.targets) {
					for _, f := range s.faults {
						t.Logf("server %d has fault %d from %v to %v", i, f.kind, f.from.Sub(epoch), f.to.Sub(epoch))
					}
				}
			}
			w.run()
		}()
	}
}
