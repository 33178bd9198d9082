package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// procMegabytes reads a size from a file of /proc/PID.
func procMegabytes(pid int, file, label string) (size float64) {
	_, rest, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file)))), "\n"+label)
	must(fmt.Sscan(rest, &size))
	return size * 1024 / 1e6
}

// cpuTime is 0 for a process that has ended.
func cpuTime(pid int) (spent time.Duration) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/schedstat", pid))
	_, _ = fmt.Sscan(string(stat), &spent)
	return spent
}

func milliseconds(work func()) float64 {
	start := time.Now()
	work()
	return time.Since(start).Seconds() * 1000
}

func waitUntil(what string, happened func() bool) {
	for deadline := time.Now().Add(5 * time.Minute); !happened(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			check(fmt.Errorf("waited in vain until %s", what))
		}
	}
}

func stop(cmd *exec.Cmd) {
	check(cmd.Process.Signal(syscall.SIGTERM))
	check(cmd.Wait())
}
