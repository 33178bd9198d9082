package handler

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"msgctl/internal/config"
	"msgctl/internal/envelope"
)

// encodeRecord returns the line that a worker reads.
func encodeRecord(r *Request) ([]byte, error) {
	line := bytes.NewBuffer(make([]byte, 0, 256+len(r.Payload)+len(r.Body)*3/2+len(r.Headers)))
	enc := json.NewEncoder(line)
	enc.SetEscapeHTML(false)
	err := enc.Encode(struct {
		envelope.Record
		Body    string          `json:"body"`
		Headers json.RawMessage `json:"headers"`
	}{r.Record, r.Body, json.RawMessage(r.Headers)})
	return line.Bytes(), err
}

type reply struct {
	ID         string            `json:"id"`
	Result     Verdict           `json:"result"`
	Error      string            `json:"error"`
	ErrorClass string            `json:"error_class"`
	DelayMS    *float64          `json:"delay_ms"`
	Dispatch   []json.RawMessage `json:"dispatch"`
}

// decodeReply reads a worker's answer to record id. Any other line is an error.
func decodeReply(line []byte, id string) (Result, error) {
	var r reply
	if json.Unmarshal(line, &r) != nil || r.ID != id || !slices.Contains([]Verdict{Ack, Retry, Fail, Unavailable}, r.Result) {
		return Result{}, fmt.Errorf(`the worker wrote %.100q on file descriptor 3, where a line such as {"id":%q,"result":"ack"} belongs`, bytes.TrimSpace(line), id)
	}
	if r.Result == Ack && len(r.Dispatch) > 0 { // an ack would drop them
		return failure(Fail, refusedClass, "this version of msgctl does not support dispatch in a reply: send those messages from the handler"), nil
	}
	if r.Result == Ack {
		return Result{Verdict: Ack}, nil
	}
	result := failure(r.Result, cmp.Or(r.ErrorClass, errorClass), "%s", cmp.Or(r.Error, "the worker answered "+string(r.Result)))
	if r.DelayMS != nil {
		result.Delay = new(time.Duration(max(0, min(*r.DelayMS, float64(config.MaxDelay.Milliseconds())))) * time.Millisecond)
	}
	return result, nil
}
