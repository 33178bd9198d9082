package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"msgctl/internal/testenv"
)

// procMegabytes reads a size from a file of /proc/PID.
func procMegabytes(pid int, file, label string) (size float64) {
	_, rest, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file)))), "\n"+label)
	must(fmt.Sscan(rest, &size))
	return size * 1024 / 1e6
}

// cpuTime is 0 for a process that has ended.
func cpuTime(pid int) (spent time.Duration) {
	for _, thread := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))) {
		var own time.Duration
		text, _ := os.ReadFile(thread)
		_, _ = fmt.Sscan(string(text), &own)
		spent += own
	}
	return spent
}

type stat struct {
	parent        int
	childrensTime time.Duration // the CPU time of those that have ended
}

func statOf(pid int) stat {
	const tick = 10 * time.Millisecond
	_, rest, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)))), ") ")
	field := func(n int) int { return must(strconv.Atoi(strings.Fields(rest)[n-3])) }
	return stat{field(4), time.Duration(field(16)+field(17)) * tick}
}

// runForPeak returns the most megabytes that a command has had resident.
func runForPeak(cmd *exec.Cmd) float64 {
	check(cmd.Start())
	var err error
	ended := make(chan struct{})
	go func() {
		err = cmd.Wait()
		close(ended)
	}()
	peak := testenv.PeakBytes(cmd.Process.Pid, ended)
	check(err)
	return float64(peak) / 1e6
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
