package bridge

import (
	"encoding/json"

	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/handler"
	"msgctl/internal/handler/process"
	"msgctl/internal/transport"
)

// The lines in this file are private to msgctl and the bundle, which has them in src/Protocol.

// maxReply allows for a whole message, with every byte escaped.
const maxReply = 4 * envelope.MaxSize

type record struct {
	ID               string         `json:"id"`
	Transport        string         `json:"transport"`
	FailureTransport string         `json:"failure_transport"`
	Inbox            *recordEntry   `json:"inbox,omitempty"`
	Delivery         *transport.Via `json:"delivery,omitempty"`
	Failure          *unheard       `json:"failure,omitempty"`
	Retries          int            `json:"retries"` // which PHP restores if the application's serializer has dropped the count
	terms
}

// terms say how a message is to be run and judged.
type terms struct {
	Batch     bool `json:"batch"`
	Limit     bool `json:"limit"`
	FreeBreak bool `json:"free_break"`
	Spared    bool `json:"spared,omitempty"`
}

type recordEntry struct {
	Connection    string   `json:"connection"`
	Table         string   `json:"table"`
	Consumer      string   `json:"consumer"`
	ID            string   `json:"id"`
	Native        bool     `json:"native"`
	Transactional []string `json:"transactional,omitempty"`
}

// encode makes a record. With a failure, no handler runs on it.
func (h *Handler) encode(r *handler.Request, failure *unheard) ([]byte, error) {
	fields := record{
		ID: r.ID, Transport: r.Transport, FailureTransport: r.FailureTransport, Delivery: r.Message.Via, Failure: failure,
		Retries: r.Attempt - 1,
		terms:   terms{Batch: mayJoinBatch(r), Limit: !h.options.Once && failure == nil, FreeBreak: r.HasFreeBreak(), Spared: r.IsSpared},
	}
	if e := r.Entry; e.Inbox != nil {
		fields.Inbox = &recordEntry{e.Connection, e.Table.SQL(), e.Consumer, e.ID, e.Native, h.transactional[e.Connection]}
	}
	return process.AppendRecord(nil, r, fields)
}

// outcome is what PHP says of one message.
type outcome struct {
	Result                       string
	Error, ErrorClass, ErrorCode string
	Resend                       *handler.Resend
	DelayMS                      float64
	Number                       int // of a message that is or was deferred
	Elsewhere, Duplicate         bool
	Exhausted                    bool
	Stopping, Disconnected       bool
}

// line is what PHP writes after a record, or as it stops by itself.
type line struct {
	ID string
	outcome
	Earlier         []outcome
	Writable        []string
	Goodbye, Unfit  bool
	Memory          int64
	StopRequestedAt float64
}

// reply is a line, as far as it matters. A goodbye has no verdict.
type reply struct {
	handler.Result
	number       int
	earlier      []reply  // for messages that were deferred
	writable     []string // connections that the process has seen to be so
	last         bool     // the process takes no further message
	disconnected bool     // because it has lost a database
	goodbye      string   // why the process has ended in place of a reply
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
	var id string
	if r != nil {
		id = r.ID
	}
	if string(text) == `{"id":"`+id+`","result":"ack"}`+"\n" { // by far the commonest
		return reply{Result: handler.Result{Verdict: handler.Ack}}, nil
	}
	var l line
	err = json.Unmarshal(text, &l)
	if err != nil || l.ID != id && !l.Goodbye {
		return reply{}, process.BadReply("the application wrote something other than a reply on file descriptor 3")
	}
	if l.Goodbye {
		answer.goodbye = h.reasonFor(l)
	} else {
		answer, err = l.reply()
	}
	answer.writable = l.Writable
	for i := 0; i < len(l.Earlier) && err == nil; i++ {
		var earlier reply
		earlier, err = l.Earlier[i].reply()
		answer.earlier = append(answer.earlier, earlier)
	}
	return answer, err
}

func (h *Handler) reasonFor(goodbye line) string {
	stopped := h.options.Stop.NoteRequest(goodbye.StopRequestedAt)
	switch limit := h.launcher.MemoryLimit; {
	case stopped:
		return process.ByStopWorkers
	case goodbye.Unfit:
		return process.ByUnfitness
	case limit > 0 && goodbye.Memory > limit:
		return process.ByMemoryLimit
	default:
		return process.ByItself
	}
}

func (o *outcome) reply() (reply, error) {
	result := handler.Result{Verdict: handler.Verdict(o.Result), Duplicate: o.Duplicate, Resend: o.Resend, Elsewhere: o.Elsewhere}
	result.Error = envelope.Error{Class: o.ErrorClass, Code: o.ErrorCode, Message: o.Error}
	result.Exhausted = o.Exhausted
	switch result.Verdict {
	case handler.Ack, handler.Broken, handler.Undecodable, handler.Deferred, "flushed":
	case handler.Unavailable:
		if o.DelayMS > 0 {
			result.Delay = new(config.Milliseconds(o.DelayMS))
		}
	case handler.Retry, handler.Fail, handler.Limited:
		if o.Resend != nil || result.Verdict == handler.Limited {
			result.Delay = new(config.Milliseconds(o.DelayMS))
		}
	case "alone":
		result = handler.Suspected(o.Error)
	case "crash":
		result.Verdict, result.Error.Class = handler.Died, handler.DiedClass
	default:
		return reply{}, process.BadReply("the bridge answered %.100q", o.Result)
	}
	return reply{Result: result, number: o.Number, last: o.Stopping, disconnected: o.Disconnected}, nil
}
