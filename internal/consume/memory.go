package consume

import (
	"runtime/debug"
	"runtime/metrics"

	"msgctl/internal/consume/sched"
)

const largeMessage = 16 << 20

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
