package testenv

import (
	"fmt"
	"os"
	"strings"
	"time"
)

// PeakBytes watches a process until it has ended, and returns the most that it has had resident.
// Its rusage would not do, since that starts from the size of its parent.
func PeakBytes(pid int, ended <-chan struct{}) int {
	var kilobytes int
	for {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		_, rest, _ := strings.Cut(string(status), "VmHWM:")
		_, _ = fmt.Sscan(rest, &kilobytes) // it may just have ended
		select {
		case <-ended:
			return kilobytes << 10
		case <-time.After(10 * time.Millisecond):
		}
	}
}
