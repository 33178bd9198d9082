package consume

import (
	"fmt"
	"time"

	"msgctl/internal/transport"
)

// rereadInterval is how often the settings are read again while a target rejects its credentials.
const rereadInterval = 5 * time.Second

// watchLogins stops a worker whose credentials have changed for good, so that its supervisor starts it with fresh settings.
// If only a target rejects them, the other transports go on until there are fresh settings to start with.
func (w *Worker) watchLogins() {
	var readAt time.Time
	w.every(time.Second, func() {
		for _, r := range w.transports.Rejections() {
			needed := w.plan.Logins[r.Login]
			if w.life.Taking.Err() != nil || !needed && time.Since(readAt) < rereadInterval {
				continue
			}
			if needed || !w.opts.HasLogin(w.life.Taking, r.Login) {
				w.giveUp(fmt.Errorf("stopped after %v without a login, to be started with fresh settings: %w", transport.LoginPatience, r.Err))
			}
			readAt = time.Now()
		}
	})
}
