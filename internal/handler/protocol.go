package handler

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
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
	checkHello(line []byte, from *process) error
	encode(*Request) ([]byte, error)
	maxReply() int
	// interruptSignal is what a process gets when its message's time is up, a while before it is killed. 0 is no signal.
	interruptSignal() syscall.Signal
	// decode reads the answer to record id. Any other line is an error.
	decode(line []byte, id string) (Result, error)
}

// workerProtocol is the public one of docs/reference/handlers.md.
type workerProtocol struct{}

func (workerProtocol) arguments() []string               { return nil }
func (workerProtocol) greets() bool                      { return false }
func (workerProtocol) checkHello([]byte, *process) error { return nil }
func (workerProtocol) maxReply() int                     { return 256 << 20 }

func (workerProtocol) interruptSignal() syscall.Signal { return syscall.SIGTERM }

func (workerProtocol) attach(cmd *exec.Cmd, records, replies *os.File) {
	cmd.Stdin, cmd.ExtraFiles = records, []*os.File{replies}
}

func (workerProtocol) encode(r *Request) ([]byte, error) {
	return recordLine(r, struct {
		envelope.Record
		Payload struct{} `json:"payload,omitzero"` // hides the record's
	}{Record: r.Record})
}

// recordLine encodes the small fields of a record, and appends the message to them.
// The message does not go through encoding/json, which would copy it several times.
func recordLine(r *Request, fields any) ([]byte, error) {
	escapes := strings.Count(r.Body, `"`) + strings.Count(r.Body, `\`)
	line := bytes.NewBuffer(make([]byte, 0, 512+len(r.Payload)+len(r.Headers)+len(r.Body)+escapes))
	enc := json.NewEncoder(line)
	enc.SetEscapeHTML(false)
	err := enc.Encode(fields)
	if err != nil {
		return nil, err
	}
	line.Truncate(line.Len() - len("}\n"))
	addJSON := func(name string, value []byte) {
		line.WriteString(name)
		err = cmp.Or(err, json.Compact(line, value))
	}
	addText := func(name, value string) {
		line.Write(phpser.AppendJSONText(append(line.AvailableBuffer(), name...), value))
	}
	if r.Payload != nil {
		addJSON(`,"payload":`, r.Payload)
	}
	addText(`,"body":`, r.Body)
	addJSON(`,"headers":`, []byte(r.Headers))
	if r.Trace.Parent != "" {
		addText(`,"traceparent":`, r.Trace.Parent)
	}
	if r.Trace.State != "" {
		addText(`,"tracestate":`, strings.ToValidUTF8(r.Trace.State, ""))
	}
	line.WriteString("}\n")
	return line.Bytes(), err
}

type reply struct {
	ID         string          `json:"id"`
	Result     Verdict         `json:"result"`
	Error      string          `json:"error"`
	ErrorClass string          `json:"error_class"`
	DelayMS    *float64        `json:"delay_ms"`
	Dispatch   json.RawMessage `json:"dispatch"`
}

func (workerProtocol) decode(line []byte, id string) (Result, error) {
	if string(line) == `{"id":"`+id+`","result":"ack"}`+"\n" { // by far the commonest
		return Result{Verdict: Ack}, nil
	}
	var r reply
	if json.Unmarshal(line, &r) != nil || r.ID != id || !slices.Contains([]Verdict{Ack, Retry, Fail, Unavailable}, r.Result) {
		return Result{}, fmt.Errorf(`the worker wrote %.100q on file descriptor 3, where a line such as {"id":%q,"result":"ack"} belongs`, bytes.TrimSpace(line), id)
	}
	if r.Result == Ack {
		return Result{Verdict: Ack, Dispatch: r.Dispatch}, nil
	}
	result := failure(r.Result, cmp.Or(r.ErrorClass, errorClass), "%s", cmp.Or(r.Error, "the worker answered "+string(r.Result)))
	if r.DelayMS != nil {
		result.Delay = new(config.Milliseconds(*r.DelayMS))
	}
	return result, nil
}
