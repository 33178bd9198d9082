// Package lines reads lines of any length, in time and memory that grow only with that length.
package lines

import (
	"bufio"
	"bytes"
	"errors"
)

// Line is a line with its end, in the parts in which it was read.
type Line struct {
	Size  int
	parts [][]byte
}

// Bytes returns the line in one piece.
func (l Line) Bytes() []byte {
	if len(l.parts) == 1 {
		return l.parts[0]
	}
	return bytes.Join(l.parts, nil)
}

// Read returns the next line, or what there is of it at an error. It shows each part to goOn, with
// the size so far. If that returns false, the error is bufio.ErrTooLong, and the rest of the line is left unread.
func Read(reader *bufio.Reader, goOn func(part []byte, size int) bool) (line Line, err error) {
	for {
		part, err := reader.ReadSlice('\n')
		line.parts = append(line.parts, bytes.Clone(part))
		line.Size += len(part)
		if !goOn(part, line.Size) {
			return line, bufio.ErrTooLong
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, err
		}
	}
}
