package cmd

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// heapGrowth keeps a worker that drains a backlog under 64 MB. More would make a relay a little faster.
const heapGrowth = 11 << 20

// boundGarbage lets the heap grow between two collections by about heapGrowth, and by at least
// a tenth, unless GOGC is set. Go's default lets the heap double. That collects a
// small heap needlessly often, and costs hundreds of megabytes with a large message.
func boundGarbage() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	// The percentage can outlast the next collection, by when the first messages have multiplied a small heap. So it has a ceiling.
	debug.SetGCPercent(int(min(200, max(10, 100*heapGrowth/max(live[0].Value.Uint64(), 1)))))
	runtime.AddCleanup(new(*int), func(struct{}) { boundGarbage() }, struct{}{}) // which runs after the next collection
}
