package exec

import (
	"os"

	"golang.org/x/sys/unix"
)

// namelessFile returns a file in memory, which needs no writable directory.
func namelessFile() (*os.File, error) {
	const name = "msgctl-payload"
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}
