package consume

import (
	"sync"

	"msgctl/internal/consume/outcome"
	"msgctl/internal/consume/plan"
	"msgctl/internal/envelope"
	"msgctl/internal/handler"
	"msgctl/internal/transport"
)

// judge returns the outcome of an attempt. A death that came with an outage of the database is part of that outage.
func (w *Worker) judge(a *outcome.Attempt, result handler.Result) outcome.Outcome {
	if result.Verdict == handler.Died {
		if unwell := a.Source.Home.Probe(w.ctx); unwell != nil {
			result.Verdict = handler.Unavailable
		}
	}
	result = a.Spare(result)
	announcer, hasListeners := a.Route.Handler.(handler.Announcer)
	if failure, unheard := a.Unheard(result); unheard && hasListeners && result.Verdict != handler.Unavailable {
		a.Suspicion.Marked = a.Suspicion.Marked || result.Verdict == handler.Died
		result = announcer.Announce(w.life.Abort, a.Request, failure)
	}
	o := a.After(result)
	w.suspects.note(a, o)
	return o
}

// maxRemembered bounds suspects, since another worker may have settled any of them.
const maxRemembered = 10_000

// suspects stands in for the notes that a message carries, where writing them would cost the message its place in a line.
type suspects struct {
	mu   sync.Mutex
	byID map[suspect]envelope.Suspicion
}

type suspect struct {
	source *plan.Source
	id     string
}

func (s *suspects) note(a *outcome.Attempt, o outcome.Outcome) {
	if o.Suspicion.IsZero() || o.Fate == outcome.Released {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byID == nil || len(s.byID) >= maxRemembered {
		s.byID = map[suspect]envelope.Suspicion{}
	}
	if o.Fate == outcome.Postponed && o.To == nil {
		s.byID[suspect{a.Source, a.ID}] = o.Suspicion
	} else {
		delete(s.byID, suspect{a.Source, a.ID})
	}
}

// of returns what is held against a message that has just been claimed.
func (s *suspects) of(source *plan.Source, m *transport.Message) envelope.Suspicion {
	s.mu.Lock()
	suspicion, remembered := s.byID[suspect{source, m.ID}]
	s.mu.Unlock()
	if !remembered {
		suspicion = m.Suspicion()
	}
	suspicion.Marked = suspicion.Marked || m.Deaths > 0
	return suspicion
}
