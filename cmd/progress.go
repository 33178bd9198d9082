package cmd

import (
	"fmt"
	"strings"
	"time"
)

// progressBar is drawn on stderr, if that is a terminal and the work takes a moment.
type progressBar struct {
	app     *app
	total   int64
	drawnAt time.Time
	drawn   bool
}

func (a *app) wantsProgress() bool {
	return !a.quiet && a.logFormat != jsonFormat && terminalWidth(a.stderr) > 0
}

func (b *progressBar) draw(done int64) {
	const width, interval = 30, 100 * time.Millisecond
	if time.Since(b.drawnAt) < interval {
		return
	}
	total := max(b.total, done, 1)
	filled := int(done * width / total)
	b.drawnAt, b.drawn = time.Now(), true
	_, _ = fmt.Fprintf(b.app.stderr, "\r[%s%s] %d of %d read", strings.Repeat("#", filled), strings.Repeat("-", width-filled), done, total)
}

func (b *progressBar) erase() {
	if b != nil && b.drawn {
		_, _ = fmt.Fprint(b.app.stderr, "\r\x1b[K")
	}
}
