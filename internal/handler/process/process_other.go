//go:build !linux

package process

import "syscall"

// CanMeasureMemory is set if ResidentBytes works on this system.
const CanMeasureMemory = false

// bytesWaiting is the ioctl that tells how much a pipe holds: FIONREAD of macOS and the BSDs.
const bytesWaiting = 0x4004667f

func dieWithParent(*syscall.SysProcAttr) {}

// ResidentBytes is not known here.
func (p *Process) ResidentBytes() int64 { return 0 }
