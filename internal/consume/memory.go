package consume

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"msgctl/internal/consume/sched"
)

const (
	heapGrowth   = 14 << 20
	largeMessage = 16 << 20
)

// BoundGarbage lets the heap grow between two collections by about heapGrowth, and by at least
// a tenth, unless GOGC is set. Go's default lets the heap double. That collects a
// worker's small heap needlessly often, and costs hundreds of megabytes with a large message.
func BoundGarbage() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	// The percentage can outlast the next collection, by when the first claims have multiplied a small heap. So it has a ceiling.
	debug.SetGCPercent(int(min(200, max(10, 100*heapGrowth/max(live[0].Value.Uint64(), 1)))))
	runtime.AddCleanup(new(*int), func(struct{}) { BoundGarbage() }, struct{}{}) // which runs after the next collection
}

// freeCopies gives back the memory of the copies that one stage has made of a large message, before the next stage makes its own.
func (j *job) freeCopies() {
	if len(j.Body) > largeMessage {
		debug.FreeOSMemory()
	}
}

// stopPastMemoryLimit measures msgctl itself, unless the limit is meant for long-lived handlers, which are restarted instead.
func (w *Worker) stopPastMemoryLimit() {
	if w.opts.MemoryLimit == 0 || len(w.plan.Pools()) > 0 || w.life.Taking.Err() != nil {
		return
	}
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	if samples[0].Value.Uint64()-samples[1].Value.Uint64() > uint64(w.opts.MemoryLimit) {
		w.log.Info("stopping: msgctl is past --memory-limit")
		w.step(sched.Stop{})
	}
}
