package consume

import (
	"time"

	"msgctl/internal/consume/outcome"
	"msgctl/internal/transport"
)

// longestRest is how long a failure transport stands still for one message's limit. If that takes longer, only the message waits.
const longestRest = 5 * time.Second

// admission is the permit that a failed message has from the limits of the transport that it failed on.
type admission struct {
	limiter transport.Limiter
	transport.Permit
}

// admit gets such a permit. If the limits allow none, it returns what becomes of the message.
// Only failed:retry waits, since it comes to each message once.
func (w *Worker) admit(j *job, a *outcome.Attempt) (_ outcome.Outcome, admitted bool) {
	limiter, key := a.Route.Limiter, a.OriginKey()
	for {
		permit, wait, err := limiter.Admit(w.ctx, key)
		j.admission = admission{limiter, transport.Permit{ID: permit, Key: key}}
		if err != nil {
			w.endAdmission(j, time.Time{})
			w.logOutage("cannot read what counts toward the limits", a.About.Origin.Name, err.Error())
			wait = time.Second
		}
		switch {
		case wait == 0:
			return outcome.Outcome{}, true
		case !w.opts.Once && wait > longestRest:
			return outcome.Outcome{Next: transport.Outgoing{Delay: wait}}, false
		case !w.opts.Once || !sleep(w.life.Taking, nil, wait):
			return outcome.Outcome{Rest: wait}, false
		}
	}
}

// endAdmission gives back the permit that admit has got, if any. The time is no earlier than the message's start, or zero if it had none.
func (w *Worker) endAdmission(j *job, startedAt time.Time) {
	a := j.admission
	if a.ID == 0 {
		return
	}
	j.admission = admission{}
	a.StartedAt, a.Done = startedAt, true
	_ = a.limiter.Report(w.ctx, []transport.Permit{a.Permit}) // or the next heartbeat ends it
}
