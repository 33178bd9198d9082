package cmd

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"

	"msgctl/internal/logbuffer"
)

// logFlags are the global flags that say what goes to stderr.
type logFlags struct {
	quiet, silent bool
	logFormat     string
	verbosity     int
}

// journal is what a command says on stderr.
type journal struct {
	logFlags
	log  *slog.Logger
	logs bool // notes go to the log, and are not printed as sentences
	// errOut is stderr, behind a buffer once a worker may run.
	errOut    io.Writer
	logBuffer *logbuffer.Writer
}

// Write writes whole lines.
func (j *journal) Write(lines []byte) (int, error) { return j.errOut.Write(lines) }

func (j *journal) openLog(asLog bool) {
	j.logs = asLog || j.logFormat == jsonFormat
	level := slog.LevelInfo
	switch {
	case j.silent:
		j.quiet, level = true, slog.LevelError+1
	case j.quiet:
		level = slog.LevelError
	case j.verbosity > 0:
		level = slog.LevelDebug
	}
	j.log = j.newLogger(j, level)
}

func (j *journal) newLogger(out io.Writer, level slog.Level) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	if j.logFormat == jsonFormat {
		return slog.New(slog.NewJSONHandler(out, options))
	}
	return slog.New(slog.NewTextHandler(out, options))
}

// bufferLog keeps a stalled reader of stderr from holding up the command. It is called before any other goroutine logs.
func (j *journal) bufferLog(hurry context.Context) {
	j.logBuffer = logbuffer.New(hurry, j.errOut, func(dropped int) []byte {
		var line bytes.Buffer
		j.newLogger(&line, slog.LevelWarn).Warn("dropped lines of the log, because nothing was reading it", "lines", dropped)
		return line.Bytes()
	})
	j.errOut = j.logBuffer
}

func (j *journal) flushLog() {
	if j.logBuffer != nil {
		j.logBuffer.Flush()
	}
}

// logHandlerLine passes on a line of a handler's output, even with -q. In a JSON log, a line that is no JSON object is wrapped in one.
func (j *journal) logHandlerLine(line []byte) {
	text := bytes.TrimRight(line, "\r")
	switch {
	case j.logFormat != jsonFormat:
		_, _ = j.Write(append(line, '\n'))
	case len(text) == 0:
	case text[0] == '{' && json.Valid(text):
		_, _ = j.Write(append(text, '\n'))
	default:
		j.newLogger(j, slog.LevelInfo).Info(string(text), "from", "handler")
	}
}
