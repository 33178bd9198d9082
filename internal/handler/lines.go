package handler

import "bytes"

// maxLogLine is where a line of a handler's is cut in two.
const maxLogLine = 1 << 20

// lineWriter passes on whole lines, without their ends. It leaves out empty ones.
type lineWriter struct {
	emit func(line []byte)
	line []byte
}

func (w *lineWriter) Write(text []byte) (int, error) {
	for part := range bytes.Lines(text) {
		if w.line = append(w.line, part...); part[len(part)-1] == '\n' || len(w.line) >= maxLogLine {
			w.flush()
		}
	}
	return len(text), nil
}

func (w *lineWriter) flush() {
	if line := bytes.TrimRight(w.line, "\r\n"); len(line) > 0 {
		w.emit(line)
	}
	w.line = w.line[:0]
}
