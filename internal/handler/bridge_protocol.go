package handler

import (
	"cmp"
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

	"msgctl/bridge"
	"msgctl/internal/config"
	"msgctl/internal/envelope"
	"msgctl/internal/pg"
)

// bridgeProtocol is private to msgctl and the files of setup-bridge.
type bridgeProtocol struct {
	Workload
	*launcher
	warned, warnedOfBatches sync.Once
	// firstRelease is set once a process has turned out to run the bridge of msgctl's first release.
	firstRelease atomic.Bool
}

func (p *bridgeProtocol) arguments() []string {
	return slices.Concat([]string{"msgctl:bridge", "--sleep=0"}, p.opts.consumeFlags(), p.Receivers)
}

// consumeFlags are those of Symfony's consume command, up to the names of the transports.
func (o Options) consumeFlags() []string {
	b := o.Bridge
	args := []string{"--no-interaction", "--env=" + b.Env}
	if o.MemoryLimit > 0 {
		args = append(args, "--memory-limit="+strconv.FormatInt(o.MemoryLimit, 10))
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
	return append(args, "--")
}

// attach leaves stdin empty: a handler that read the records there would hang.
func (p *bridgeProtocol) attach(cmd *exec.Cmd, records, replies *os.File) {
	cmd.Env = slices.Concat(cmd.Environ(), []string{bridge.Variable}, p.opts.Bridge.Stop.Variables())
	cmd.ExtraFiles = []*os.File{replies, records}
}

func (*bridgeProtocol) greets() bool { return true }

func (*bridgeProtocol) lateLine() string { return `{"late":true}` + "\n" }

// interruptSignal is none. Symfony survives SIGTERM, but the signal ends a handler's
// sleep() and its child processes. The handler would then return as if it had succeeded.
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

func (p *bridgeProtocol) encode(to []byte, r *Request) ([]byte, error) {
	var entry *bridgeEntry
	if e := r.Entry; e.Inbox != nil {
		entry = &bridgeEntry{e.Connection, e.Table.SQL(), e.Consumer, e.ID, e.Native, p.opts.Bridge.Transactional[e.Connection]}
	}
	return appendRecord(to, r, r.startWithin > 0, struct {
		ID        string       `json:"id"`
		Transport string       `json:"transport"`
		Failure   string       `json:"failure_transport"`
		Inbox     *bridgeEntry `json:"inbox"`
		Retries   int          `json:"retries"`
		Batch     bool         `json:"batch"`
		Limit     bool         `json:"limit"`
		Within    int64        `json:"start_within_ms,omitempty"`
	}{r.ID, r.Receiver, r.FailureReceiver, entry, r.Retries, r.mayJoinBatch(), !p.opts.Bridge.Once, r.startWithin.Milliseconds()})
}

// bridgeReply is the outcome of one message.
type bridgeReply struct {
	reply
	ErrorCode                  string `json:"error_code"`
	Stopping, Broke, Duplicate bool
	Resend                     *struct {
		Resend
		DelayMS float64 `json:"delay_ms"`
	}
	SQLStates []string
	Progress  *Resend
	Number    int // of a message that is or was deferred
}

func (p *bridgeProtocol) decode(line []byte, id string) (result Result, err error) {
	if string(line) == `{"id":"`+id+`","stopping":false,"earlier":[],"result":"ack","duplicate":false}`+"\n" { // by far the commonest
		return Result{Verdict: Ack}, nil
	}
	var r struct {
		bridgeReply
		Earlier []bridgeReply
		// A process that stops by itself says goodbye, whether or not a record is on its way.
		Goodbye, Asked bool
		Memory         int64
		ReplacedBy     string `json:"replaced_by"`
	}
	switch {
	case json.Unmarshal(line, &r) != nil || r.ID != id && !r.Goodbye:
		return Result{}, errors.New("the application wrote something other than a reply on file descriptor 3")
	case !r.Goodbye:
		result, err = r.result()
	case p.opts.Bridge.Stop.NoteReplacedBy(r.ReplacedBy) || r.Asked:
		result.goodbye = byStopWorkers
	case p.opts.MemoryLimit > 0 && r.Memory > p.opts.MemoryLimit:
		result.goodbye = byMemoryLimit
	default:
		result.goodbye = byItself
	}
	if len(r.Earlier) > 0 {
		result.earlier = make(map[int]Result, len(r.Earlier))
	}
	for i := 0; i < len(r.Earlier) && err == nil; i++ {
		var earlier Result
		earlier, err = r.Earlier[i].result()
		result.earlier[earlier.number], result.last = earlier, result.last || earlier.last
	}
	return result, err
}

func (r *bridgeReply) result() (Result, error) {
	result := Result{Verdict: r.Result, Error: envelope.Error{Class: r.ErrorClass, Code: r.ErrorCode, Message: r.Error}, Duplicate: r.Duplicate, last: r.Stopping, BrokeOff: r.Broke, number: r.Number}
	switch r.Result {
	case Ack, Retry, Fail, Unavailable, Undecodable, Deferred, "flushed":
	case Limited:
		result.Delay = new(config.Milliseconds(*cmp.Or(r.DelayMS, new(float64))))
	case "alone":
		alone := runAlone(r.Error)
		result.Verdict, result.Error, result.BrokeOff = alone.Verdict, alone.Error, alone.BrokeOff
	case "skipped":
		result.Verdict = Unavailable
	case "crash":
		result.Verdict, result.Error.Class = Retry, diedClass
	default:
		return Result{}, fmt.Errorf("the bridge answered %.100q", r.Result)
	}
	if slices.ContainsFunc(r.SQLStates, pg.IsServerFault) {
		result.Verdict, result.last = Unavailable, result.last || slices.Contains(r.SQLStates, pg.ReadOnlyState)
	}
	if result.Verdict == Unavailable {
		result.Resend = r.Progress
	} else if r.Resend != nil {
		result.Resend, result.Delay = &r.Resend.Resend, new(config.Milliseconds(r.Resend.DelayMS))
	}
	return result, nil
}
