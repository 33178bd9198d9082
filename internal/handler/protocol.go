package handler

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/phpser"
)

// protocol is how a pool talks to its long-lived processes, a line at a time.
type protocol interface {
	arguments() []string
	attach(cmd *exec.Cmd, records, replies *os.File)
	// greets reports whether a process says hello before it takes records.
	greets() bool
	checkHello(line []byte, from *workerProcess) error
	// encode appends a record.
	encode(to []byte, r *Request) ([]byte, error)
	// lateLine is what a process writes, once, in place of the replies to the rest of a series that it will not
	// start. If it is empty, the process starts every record that it is sent, so none can be withdrawn.
	lateLine() string
	maxReply() int
	// interruptSignal is what a process gets when its message's time is up, a while before it is killed. 0 is no signal.
	interruptSignal() syscall.Signal
	// decode reads the answer to record id. Any other line is an error.
	decode(line []byte, id string) (Result, error)
}

// workerProtocol is the public one of docs/reference/handlers.md.
type workerProtocol struct{}

func (workerProtocol) arguments() []string                     { return nil }
func (workerProtocol) greets() bool                            { return false }
func (workerProtocol) checkHello([]byte, *workerProcess) error { return nil }
func (workerProtocol) lateLine() string                        { return "" }
func (workerProtocol) maxReply() int                           { return 256 << 20 }

func (workerProtocol) interruptSignal() syscall.Signal { return syscall.SIGTERM }

func (workerProtocol) attach(cmd *exec.Cmd, records, replies *os.File) {
	cmd.Stdin, cmd.ExtraFiles = records, []*os.File{replies}
}

func (workerProtocol) encode(to []byte, r *Request) ([]byte, error) {
	return appendRecord(to, r, false, struct {
		envelope.Record
		Payload struct{} `json:"payload,omitzero"` // hides the record's
	}{Record: r.Record})
}

// appendRecord encodes the small fields of a record, and appends the message to them.
// The message does not go through encoding/json, which would copy it several times. With rawBody, the body follows the line.
func appendRecord(to []byte, r *Request, rawBody bool, fields any) ([]byte, error) {
	var escapes int
	if !rawBody {
		escapes = strings.Count(r.Body, `"`) + strings.Count(r.Body, `\`)
	}
	line := bytes.NewBuffer(slices.Grow(to, 512+len(r.Payload)+len(r.Headers)+len(r.Body)+escapes))
	enc := json.NewEncoder(line)
	enc.SetEscapeHTML(false)
	err := enc.Encode(fields)
	if err != nil {
		return nil, err
	}
	line.Truncate(line.Len() - len("}\n"))
	addJSON := func(name string, value []byte, isCompact bool) {
		if line.WriteString(name); isCompact {
			line.Write(value)
		} else {
			err = cmp.Or(err, json.Compact(line, value))
		}
	}
	addText := func(name, value string) {
		line.Write(phpser.AppendJSONText(append(line.AvailableBuffer(), name...), value))
	}
	if r.Payload != nil {
		addJSON(`,"payload":`, r.Payload, r.Encoding == envelope.PHP)
	}
	if rawBody {
		line.Write(strconv.AppendInt(append(line.AvailableBuffer(), `,"body_bytes":`...), int64(len(r.Body)), 10))
	} else {
		addText(`,"body":`, r.Body)
	}
	addJSON(`,"headers":`, []byte(r.Headers), !strings.ContainsAny(r.Headers, " \t\r\n"))
	if r.Trace.Parent != "" {
		addText(`,"traceparent":`, r.Trace.Parent)
	}
	if r.Trace.State != "" {
		addText(`,"tracestate":`, strings.ToValidUTF8(r.Trace.State, ""))
	}
	if line.WriteString("}\n"); rawBody {
		line.WriteString(r.Body)
	}
	return line.Bytes(), err
}

type reply struct {
	ID         string          `json:"id"`
	Result     Verdict         `json:"result"`
	Error      string          `json:"error"`
	ErrorClass string          `json:"error_class"`
	DelayMS    *float64        `json:"delay_ms"`
	Dispatch   json.RawMessage `json:"dispatch"`
	Prefetch   any             `json:"prefetch"` // which is ignored unless it is a number
}

func (workerProtocol) decode(line []byte, id string) (Result, error) {
	if string(line) == `{"id":"`+id+`","result":"ack"}`+"\n" { // by far the commonest
		return Result{Verdict: Ack}, nil
	}
	var r reply
	if json.Unmarshal(line, &r) != nil || r.ID != id || !slices.Contains([]Verdict{Ack, Retry, Fail, Unavailable}, r.Result) {
		return Result{}, fmt.Errorf(`the worker wrote %.100q on file descriptor 3, where a line such as {"id":%q,"result":"ack"} belongs`, bytes.TrimSpace(line), id)
	}
	prefetch, _ := r.Prefetch.(float64)
	if r.Result == Ack {
		return Result{Verdict: Ack, Dispatch: r.Dispatch, Prefetch: int(min(max(prefetch, 0), maxPrefetch))}, nil
	}
	result := failure(r.Result, cmp.Or(r.ErrorClass, errorClass), "%s", cmp.Or(r.Error, "the worker answered "+string(r.Result)))
	if r.DelayMS != nil {
		result.Delay = new(config.Milliseconds(*r.DelayMS))
	}
	return result, nil
}
