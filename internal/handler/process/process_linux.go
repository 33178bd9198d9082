package process

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// CanMeasureMemory is set if ResidentBytes works on this system.
const CanMeasureMemory = true

// bytesWaiting is the ioctl that tells how much a pipe holds.
const bytesWaiting = syscall.TIOCINQ

// ResidentBytes adds up the memory of the process and its descendants.
func (p *Process) ResidentBytes() int64 { return residentBytes(strconv.Itoa(p.PID())) }

// dieWithParent has the kernel kill a child when msgctl dies. It covers the moment after the child starts, before the guard knows of it.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }

func residentBytes(pid string) int64 {
	var total int64
	statm, _ := os.ReadFile("/proc/" + pid + "/statm") // one that has ended counts as nothing
	if fields := strings.Fields(string(statm)); len(fields) > 1 {
		pages, _ := strconv.ParseInt(fields[1], 10, 64)
		total = pages * int64(os.Getpagesize())
	}
	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			total += residentBytes(child)
		}
	}
	return total
}
