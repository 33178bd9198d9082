package worker

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"

	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/handler"
	"msgctl/internal/handler/process"
)

const (
	maxReply = 256 << 20
	// maxPrefetch is the most records that a process is sent ahead.
	maxPrefetch = 250
)

func appendRecord(to []byte, r *handler.Request) ([]byte, error) {
	return process.AppendRecord(to, r, struct {
		envelope.Record
		Payload struct{} `json:"payload,omitzero"` // hides the record's
	}{Record: r.Record})
}

type reply struct {
	ID         string          `json:"id"`
	Result     handler.Verdict `json:"result"`
	Error      string          `json:"error"`
	ErrorClass string          `json:"error_class"`
	DelayMS    *float64        `json:"delay_ms"`
	Dispatch   json.RawMessage `json:"dispatch"`
	Prefetch   any             `json:"prefetch"` // which is ignored unless it is a number
}

var verdicts = []handler.Verdict{handler.Ack, handler.Retry, handler.Fail, handler.Unavailable}

// decode reads the reply to record id. prefetch is 0 unless the reply asks for records ahead.
func decode(line []byte, id string) (result handler.Result, prefetch int, err error) {
	if string(line) == `{"id":"`+id+`","result":"ack"}`+"\n" { // by far the commonest
		return handler.Result{Verdict: handler.Ack}, 0, nil
	}
	var r reply
	err = json.Unmarshal(line, &r)
	if err != nil || r.ID != id || !slices.Contains(verdicts, r.Result) {
		const format = `the worker wrote %.100q on file descriptor 3, where a line such as {"id":%q,"result":"ack"} belongs`
		return result, 0, process.BadReply(format, bytes.TrimSpace(line), id)
	}
	if r.Result == handler.Ack {
		asked, _ := r.Prefetch.(float64)
		return handler.Result{Verdict: handler.Ack, Dispatch: r.Dispatch}, int(min(max(asked, 0), maxPrefetch)), nil
	}
	class := cmp.Or(r.ErrorClass, handler.ErrorClass)
	result = handler.Failure(r.Result, class, "%s", cmp.Or(r.Error, "the worker answered "+string(r.Result)))
	if r.DelayMS != nil {
		result.Delay = new(config.Milliseconds(*r.DelayMS))
	}
	return result, 0, nil
}
