package process

import (
	"sync"

	"msgctl/internal/handler"
)

// The statuses of a shell that could not run some program.
const statusNotExecutable, statusNotFound = 126, 127

// missingPrograms tells a handler that cannot start from a handler that lacks a program for one message only.
type missingPrograms struct {
	mu            sync.Mutex
	worked        bool   // ever
	id, messageID string // of the first message that has lacked a program since the last success
	several       bool   // another message has lacked one since then too
}

// add notes a message that has lacked a program, and reports whether the handler works for others.
func (m *missingPrograms) add(r *handler.Request) (worksForOthers bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.id == "" {
		m.id, m.messageID = r.ID, r.MessageID
	}
	m.several = m.several || m.id != r.ID && m.messageID != r.MessageID
	return m.worked && !m.several
}

// NoteSuccess is called for each message that the handler has acknowledged.
func (l *Launcher) NoteSuccess() {
	m := &l.missing
	m.mu.Lock()
	defer m.mu.Unlock()
	m.worked, m.several = true, false
	m.id, m.messageID = "", ""
}

// LackedProgram reports whether a process that has exited could not run some program.
func (p *Process) LackedProgram() bool {
	return p.Status() == statusNotExecutable || p.Status() == statusNotFound
}

// JudgeMissingProgram is for a process that lacked a program. The message is postponed the
// first time even if the worker gives up, so that the next worker does not begin with it.
func (p *Process) JudgeMissingProgram(r *handler.Request) handler.Result {
	l := p.launcher
	result := p.Failure(handler.Suspect, handler.ErrorClass, "")
	worksForOthers := l.missing.add(r)
	if !worksForOthers || l.checkCommand() != nil {
		l.GiveUp(l.CannotStart("%s", p.Ending()))
	} else if r.Suspicion.Marked {
		result.Verdict = handler.Retry
	}
	return result
}
