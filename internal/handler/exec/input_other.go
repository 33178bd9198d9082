//go:build !linux

package exec

import "os"

// namelessFile returns a temporary file that has been unlinked.
func namelessFile() (*os.File, error) {
	file, err := os.CreateTemp("", "msgctl-payload-")
	if err != nil {
		return nil, err
	}
	return file, os.Remove(file.Name())
}
