package supervise

import (
	"encoding/json"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
)

// linkVariable tells a worker that it belongs to a pool. The two descriptors after stderr then lead to its supervisor and back.
const linkVariable = "MSGCTL_POOL_LINK"

// Report is what a pool's worker tells its supervisor, as a line of JSON.
type Report struct {
	Stopping bool   // it starts no further message
	Busy     int    // handlers
	Unready  string // why it cannot do all its work
	Error    string // with which it exits
	Metrics  string // empty if there are no new ones
}

// order is a line in the other direction.
type order struct {
	Others  int  // handlers that the pool's earlier workers still run
	Metrics bool // are wanted
}

// Link is a worker's end of the connection to msgctl run.
type Link struct {
	orders *json.Decoder
	latest atomic.Pointer[order]

	mu      sync.Mutex
	reports *json.Encoder
}

// OpenLink returns nil unless the process is a pool's worker. The processes that it starts do not inherit the link.
func OpenLink() *Link {
	if os.Getenv(linkVariable) == "" {
		return nil
	}
	_ = os.Unsetenv(linkVariable)
	syscall.CloseOnExec(3)
	syscall.CloseOnExec(4)
	l := &Link{reports: json.NewEncoder(os.NewFile(3, "reports")), orders: json.NewDecoder(os.NewFile(4, "orders"))}
	l.latest.Store(&order{})
	l.Await()
	return l
}

// Await waits for the supervisor's next order. It returns false once the supervisor is gone.
func (l *Link) Await() bool {
	var next order
	if l.orders.Decode(&next) != nil {
		return false
	}
	l.latest.Store(&next)
	return true
}

// Others returns how many handlers the pool's earlier workers still run.
func (l *Link) Others() int { return l.latest.Load().Others }

// WantsMetrics reports whether the supervisor serves the worker's metrics.
func (l *Link) WantsMetrics() bool { return l.latest.Load().Metrics }

// Send makes a report and sends it. Reports arrive in the order in which they were made.
func (l *Link) Send(report func() Report) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.reports.Encode(report()) // Await tells if the supervisor is gone
}
