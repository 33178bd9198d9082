package cmd

import (
	"time"

	"github.com/schollz/progressbar/v3"
)

// progressBar is drawn on stderr, if that is a terminal and the work takes a moment.
type progressBar struct {
	app   *app
	total int64
	start time.Time
	drawn *progressbar.ProgressBar
}

func (a *app) wantsProgress() bool {
	return !a.quiet && a.logFormat != jsonFormat && terminalWidth(a.stderr) > 0
}

func (b *progressBar) draw(done int64) {
	const interval = 100 * time.Millisecond
	if time.Since(b.start) < interval {
		return
	}
	if b.drawn == nil {
		b.drawn = progressbar.NewOptions64(max(b.total, 1), progressbar.OptionSetWriter(b.app.stderr), progressbar.OptionThrottle(interval),
			progressbar.OptionSetWidth(30), progressbar.OptionShowCount(), progressbar.OptionClearOnFinish())
	}
	b.drawn.ChangeMax64(max(b.total, done+1)) // the total may be only an estimate
	_ = b.drawn.Set64(done)
}

func (b *progressBar) erase() {
	if b != nil && b.drawn != nil {
		_ = b.drawn.Clear()
	}
}
