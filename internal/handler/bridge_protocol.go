package handler

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"

	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/transport/postgres"
)

// bridgeProtocol is private to msgctl and the files of setup-bridge.
type bridgeProtocol struct {
	Workload
	*launcher
	warned sync.Once
	// firstRelease is set once a process has turned out to run the bridge of msgctl's first release.
	firstRelease atomic.Bool
}

func (p *bridgeProtocol) arguments() []string {
	b := p.opts.Bridge
	args := []string{"msgctl:bridge", "--no-interaction", "--sleep=0", "--env=" + b.Env}
	if p.opts.MemoryLimit > 0 {
		args = append(args, "--memory-limit="+strconv.FormatInt(p.opts.MemoryLimit, 10))
	}
	if b.Bus != "" {
		args = append(args, "--bus="+b.Bus)
	}
	if b.NoReset != "" {
		args = append(args, b.NoReset)
	}
	if b.Verbosity > 0 {
		args = append(args, "-vv")
	} else {
		args = append(args, "--quiet")
	}
	return slices.Concat(args, []string{"--"}, p.Receivers)
}

// attach leaves stdin empty: a handler that read the records there would hang.
func (*bridgeProtocol) attach(cmd *exec.Cmd, records, replies *os.File) {
	cmd.Env = append(cmd.Environ(), "MSGCTL_BRIDGE=1")
	cmd.ExtraFiles = []*os.File{replies, records}
}

func (*bridgeProtocol) greets() bool { return true }

// Symfony survives SIGTERM, but the signal ends a handler's sleep() and its child processes.
// The handler would then return as if it had succeeded.
func (*bridgeProtocol) interruptSignal() syscall.Signal { return 0 }

// A reply can hold a whole message, with every byte escaped.
func (*bridgeProtocol) maxReply() int { return 4 * envelope.MaxSize }

type bridgeEntry struct {
	Connection    string   `json:"connection"`
	Table         string   `json:"table"`
	Consumer      string   `json:"consumer"`
	ID            string   `json:"id"`
	Native        bool     `json:"native"`
	Transactional []string `json:"transactional"`
}

func (p *bridgeProtocol) encode(r *Request) ([]byte, error) {
	var entry *bridgeEntry
	if e := r.Entry; e.Inbox != nil {
		entry = &bridgeEntry{e.Connection, e.Table.SQL(), e.Consumer, e.ID, e.Native, p.opts.Bridge.Transactional[e.Connection]}
	}
	return jsonLine(struct {
		ID        string          `json:"id"`
		Transport string          `json:"transport"`
		Failure   string          `json:"failure_transport"`
		Inbox     *bridgeEntry    `json:"inbox"`
		Body      string          `json:"body"`
		Headers   json.RawMessage `json:"headers"`
	}{r.ID, r.Receiver, r.FailureReceiver, entry, r.Body, json.RawMessage(r.Headers)}, len(r.Body)+len(r.Headers))
}

func (*bridgeProtocol) decode(line []byte, id string) (Result, error) {
	var r struct {
		reply
		ErrorCode                  string `json:"error_code"`
		Stopping, Broke, Duplicate bool
		Resend                     *struct {
			Resend
			DelayMS float64 `json:"delay_ms"`
		}
		SQLStates []string
		Progress  *Resend
	}
	if json.Unmarshal(line, &r) != nil || r.ID != id {
		return Result{}, errors.New("the application wrote something other than a reply on file descriptor 3")
	}
	result := Result{Verdict: r.Result, Error: envelope.Error{Class: r.ErrorClass, Code: r.ErrorCode, Message: r.Error}, Duplicate: r.Duplicate, last: r.Stopping, BrokeOff: r.Broke}
	switch r.Result {
	case Ack, Retry, Fail, Unavailable, Undecodable:
	case "skipped":
		result.Verdict = Unavailable
	case "crash":
		result.Verdict, result.Error.Class = Retry, diedClass
	default:
		return Result{}, fmt.Errorf("the bridge answered %.100q", r.Result)
	}
	if slices.ContainsFunc(r.SQLStates, postgres.IsServerFault) {
		result.Verdict, result.last = Unavailable, result.last || slices.Contains(r.SQLStates, postgres.ReadOnlyState)
	}
	if result.Verdict == Unavailable {
		result.Resend = r.Progress
	} else if r.Resend != nil {
		result.Resend, result.Delay = &r.Resend.Resend, new(config.Milliseconds(r.Resend.DelayMS))
	}
	return result, nil
}
