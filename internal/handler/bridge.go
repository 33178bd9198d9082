package handler

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"

	"msgctl/bridge"
	"msgctl/internal/envelope"
)

// BridgeOptions are passed on to Symfony's worker.
type BridgeOptions struct {
	Env, Bus string
	// NoReset is the whole flag, such as --no-reset, or empty.
	NoReset   string
	Verbosity int
}

const (
	brokeClass = `Msgctl\ConnectionBroke`
	// maxBroken bounds the memory of broken connections, whose messages another worker may take.
	maxBroken = 10_000
)

// bridgeHandler runs the application's own handlers, in its msgctl:bridge command.
type bridgeHandler struct {
	*workerPool
	receivers []string

	alone    sync.RWMutex
	brokenMu sync.Mutex
	broken   map[string]bool // messages during which a connection broke once
}

func newBridge(l *launcher) Handler {
	return &bridgeHandler{workerPool: &workerPool{launcher: l}, broken: map[string]bool{}}
}

// Start waits for the first process's hello, so that a broken application claims nothing.
func (b *bridgeHandler) Start(ctx context.Context, receivers []string) error {
	b.receivers, b.protocol = receivers, bridgeProtocol{receivers: receivers, opts: b.opts}
	w, result, err := b.spawn(ctx)
	if w != nil {
		b.put(w)
	} else if err == nil {
		err = b.cannotStart("%s", result.Error.Message)
	}
	return err
}

// Handle tells an outage from a message that breaks its own connection: such a
// message runs alone next, and a second break counts as an attempt.
func (b *bridgeHandler) Handle(ctx context.Context, r *Request) (Result, error) {
	if !slices.Contains(b.receivers, r.Receiver) {
		return failure(Fail, refusedClass, "the application has no transport %.200q: use failed:retry --to with one that it has", r.Receiver), nil
	}
	key := r.Receiver + "/" + r.ID
	again := b.swapBroken(key, false)
	if again {
		b.alone.Lock()
		defer b.alone.Unlock()
	} else {
		b.alone.RLock()
		defer b.alone.RUnlock()
	}
	result, err := b.workerPool.Handle(ctx, r)
	if result.Verdict == Unavailable && result.last {
		b.Trim(0) // the idle processes have lost their connections too
	}
	switch {
	case result.broke && again:
		return failure(Retry, brokeClass, "the database connection broke twice while this message ran: %s", result.Error.Message), nil
	case result.broke:
		b.swapBroken(key, true)
	}
	return result, err
}

func (b *bridgeHandler) swapBroken(key string, broken bool) (was bool) {
	b.brokenMu.Lock()
	defer b.brokenMu.Unlock()
	if len(b.broken) >= maxBroken {
		clear(b.broken)
	}
	was = b.broken[key]
	if delete(b.broken, key); broken {
		b.broken[key] = true
	}
	return was
}

// bridgeProtocol is private to msgctl and the files of setup-bridge.
type bridgeProtocol struct {
	receivers []string
	opts      Options
}

func (p bridgeProtocol) arguments() []string {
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
	}
	return slices.Concat(args, []string{"--"}, p.receivers)
}

// attach leaves stdin empty: a handler that read the records there would hang.
func (bridgeProtocol) attach(cmd *exec.Cmd, records, replies *os.File) {
	cmd.Env = append(cmd.Environ(), "MSGCTL_BRIDGE=1")
	cmd.ExtraFiles = []*os.File{replies, records}
}

func (bridgeProtocol) greets() bool { return true }

// A reply can hold a whole message, with every byte escaped.
func (bridgeProtocol) maxReply() int { return 4 * envelope.MaxSize }

func (bridgeProtocol) checkHello(line []byte) error {
	var hello struct{ Hello int }
	if json.Unmarshal(line, &hello) != nil || hello.Hello != bridge.Protocol {
		return fmt.Errorf("%w: the application's bridge speaks protocol %d, and this msgctl %d: run msgctl setup-bridge, then php bin/console cache:clear",
			ErrCannotStart, hello.Hello, bridge.Protocol)
	}
	return nil
}

func (bridgeProtocol) encode(r *Request) ([]byte, error) {
	return jsonLine(struct {
		ID        string          `json:"id"`
		Transport string          `json:"transport"`
		Failure   string          `json:"failure_transport"`
		Body      string          `json:"body"`
		Headers   json.RawMessage `json:"headers"`
	}{r.ID, r.Receiver, r.FailureReceiver, r.Body, json.RawMessage(r.Headers)}, len(r.Body)+len(r.Headers))
}

func (bridgeProtocol) decode(line []byte, id string) (Result, error) {
	var r struct {
		reply
		ErrorCode       string `json:"error_code"`
		Stopping, Broke bool
		Resend          *struct {
			Resend
			DelayMS float64 `json:"delay_ms"`
		}
	}
	if json.Unmarshal(line, &r) != nil || r.ID != id {
		return Result{}, errors.New("the application wrote something other than a reply on file descriptor 3")
	}
	result := Result{Verdict: r.Result, Error: envelope.Error{Class: r.ErrorClass, Code: r.ErrorCode, Message: r.Error}, last: r.Stopping, broke: r.Broke}
	switch r.Result {
	case Ack, Retry, Fail, Unavailable, Undecodable:
	case "skipped":
		result.Verdict = Unavailable
	case "crash":
		result.Verdict, result.Error.Class = Retry, diedClass
	default:
		return Result{}, fmt.Errorf("the bridge answered %.100q", r.Result)
	}
	if r.Resend != nil {
		result.Resend, result.Delay = &r.Resend.Resend, milliseconds(r.Resend.DelayMS)
	}
	return result, nil
}
