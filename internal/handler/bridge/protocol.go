package bridge

import (
	"encoding/json"
	"slices"

	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/handler"
	"msgctl/internal/handler/process"
	"msgctl/internal/pg"
)

// The lines in this file are private to msgctl and the files of setup-bridge.

// maxReply allows for a whole message, with every byte escaped.
const maxReply = 4 * envelope.MaxSize

type record struct {
	ID        string       `json:"id"`
	Transport string       `json:"transport"`
	Failure   string       `json:"failure_transport"`
	Inbox     *recordEntry `json:"inbox"`
	Retries   int          `json:"retries"` // which PHP restores if the application's serializer has dropped the count
	Batch     bool         `json:"batch"`
	Limit     bool         `json:"limit"`
}

type recordEntry struct {
	Connection    string   `json:"connection"`
	Table         string   `json:"table"`
	Consumer      string   `json:"consumer"`
	ID            string   `json:"id"`
	Native        bool     `json:"native"`
	Transactional []string `json:"transactional"`
}

func (h *Handler) encode(r *handler.Request) ([]byte, error) {
	fields := record{
		ID: r.ID, Transport: r.Transport, Failure: r.FailureTransport,
		Retries: r.Attempt - 1, Batch: mayJoinBatch(r), Limit: !h.options.Once,
	}
	if e := r.Entry; e.Inbox != nil {
		fields.Inbox = &recordEntry{e.Connection, e.Table.SQL(), e.Consumer, e.ID, e.Native, h.options.Transactional[e.Connection]}
	}
	return process.AppendRecord(nil, r, fields)
}

// outcome is what PHP says of one message.
type outcome struct {
	Result string
	thrown
	Stopping, Duplicate bool
	Resend              *struct {
		handler.Resend
		DelayMS float64 `json:"delay_ms"`
	}
	// Progress has the stamps of the handlers that succeeded, for a failure that turns out to be no attempt.
	Progress *handler.Resend
	DelayMS  float64 `json:"delay_ms"`
	Number   int     // of a message that is or was deferred
}

// thrown is a handler's exception.
type thrown struct {
	Error      string
	ErrorClass string `json:"error_class"`
	ErrorCode  string `json:"error_code"`
	SQLStates  []string
	Connection string // "broke" if a connection broke on a server that is well, and "down" if the server is not
}

// line is what PHP writes after a record, or as it stops by itself.
type line struct {
	ID string
	outcome
	Earlier        []outcome
	Goodbye, Asked bool
	Memory         int64
	ReplacedBy     string `json:"replaced_by"`
}

// reply is a line, as far as it matters. A goodbye has no verdict.
type reply struct {
	handler.Result
	number       int
	earlier      []reply // for messages that were deferred
	last         bool    // the process takes no further message
	disconnected bool    // because it has lost a database
	goodbye      string  // why the process has ended in place of a reply
}

// reasonToLeave returns one of process.RestartReasons, or "" if the process stays.
func (r reply) reasonToLeave() string {
	switch {
	case r.goodbye != "" || !r.last:
		return r.goodbye
	case r.Verdict == handler.Died:
		return process.ByDeath
	default:
		return process.ByUnfitness
	}
}

// decode reads the answer to a request, or to a flush if that is nil.
func (h *Handler) decode(text []byte, r *handler.Request) (answer reply, err error) {
	if r == nil {
		r = &handler.Request{}
	}
	if string(text) == `{"id":"`+r.ID+`","stopping":false,"earlier":[],"result":"ack","duplicate":false}`+"\n" { // by far the commonest
		return reply{Result: handler.Result{Verdict: handler.Ack}}, nil
	}
	var l line
	err = json.Unmarshal(text, &l)
	if err != nil || l.ID != r.ID && !l.Goodbye {
		return reply{}, process.BadReply("the application wrote something other than a reply on file descriptor 3")
	}
	if l.Goodbye {
		answer.goodbye = h.reasonFor(l)
	} else {
		answer, err = l.reply(r)
	}
	for i := 0; i < len(l.Earlier) && err == nil; i++ {
		var earlier reply
		earlier, err = l.Earlier[i].reply(&handler.Request{}) // a message that joins a batch has had no break
		answer.earlier = append(answer.earlier, earlier)
		answer.last = answer.last || earlier.last
	}
	return answer, err
}

func (h *Handler) reasonFor(goodbye line) string {
	replaced := h.options.Stop.NoteReplacedBy(goodbye.ReplacedBy)
	switch limit := h.launcher.MemoryLimit; {
	case replaced || goodbye.Asked:
		return process.ByStopWorkers
	case limit > 0 && goodbye.Memory > limit:
		return process.ByMemoryLimit
	default:
		return process.ByItself
	}
}

func (o *outcome) reply(r *handler.Request) (reply, error) {
	result := handler.Result{Verdict: handler.Verdict(o.Result), Duplicate: o.Duplicate}
	result.Error = envelope.Error{Class: o.ErrorClass, Code: o.ErrorCode, Message: o.Error}
	switch result.Verdict {
	case handler.Ack, handler.Unavailable, handler.Undecodable, handler.Deferred, "flushed":
	case handler.Retry, handler.Fail:
		result = o.judgeFailure(r, result)
	case handler.Limited:
		result.Delay = new(config.Milliseconds(o.DelayMS))
	case "alone":
		result = handler.Suspected(o.Error)
	case "crash":
		result.Verdict, result.Error.Class = handler.Died, handler.DiedClass
	default:
		return reply{}, process.BadReply("the bridge answered %.100q", o.Result)
	}
	disconnected := o.Connection != "" || slices.Contains(o.SQLStates, pg.ReadOnlyState)
	return reply{Result: result, number: o.Number, last: o.Stopping || disconnected, disconnected: disconnected}, nil
}

// judgeFailure sets aside what the application's listeners have decided, if the failure is no attempt.
func (o *outcome) judgeFailure(r *handler.Request, result handler.Result) handler.Result {
	isOutage := func(state string) bool {
		return state == pg.ReadOnlyState || pg.IsServerFault(state) && !pg.IsBreak(state)
	}
	switch {
	case o.Connection == "down" || slices.ContainsFunc(o.SQLStates, isOutage):
		result.Verdict = handler.Unavailable
	case o.Connection == "broke" || slices.ContainsFunc(o.SQLStates, pg.IsBreak):
		result.Verdict = r.VerdictOnBreak(result.Verdict)
	}
	if result.Verdict == handler.Unavailable || result.Verdict == handler.Broken {
		result.Resend = o.Progress
	} else if o.Resend != nil {
		result.Resend, result.Delay = &o.Resend.Resend, new(config.Milliseconds(o.Resend.DelayMS))
	}
	return result
}
