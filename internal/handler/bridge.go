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

	"msgctl/bridge"
	"msgctl/internal/config"
	"msgctl/internal/envelope"
)

// BridgeOptions are passed on to Symfony's worker.
type BridgeOptions struct {
	Env, Bus string
	// NoReset is the whole flag, such as --no-reset, or empty.
	NoReset   string
	Verbosity int
	// Transactional lists, by connection, the transports to which the application can send in a transaction there.
	Transactional map[string][]string
}

// bridgeHandler runs the application's own handlers, in its msgctl:bridge command.
type bridgeHandler struct {
	*workerPool
	receivers []string
	breaks    breaks
}

func newBridge(l *launcher) Handler { return &bridgeHandler{workerPool: &workerPool{launcher: l}} }

// Start waits for the first process's hello, so that a broken application claims nothing.
func (b *bridgeHandler) Start(ctx context.Context, duties Duties) error {
	if len(duties.Receivers) == 0 {
		return nil
	}
	b.receivers, b.protocol = duties.Receivers, bridgeProtocol{Duties: duties, opts: b.opts}
	w, result, err := b.spawn(ctx)
	if w != nil {
		b.put(w)
	} else if err == nil {
		err = b.cannotStart("%s", result.Error.Message)
	}
	return err
}

func (b *bridgeHandler) Handle(ctx context.Context, r *Request) (Result, error) {
	if !slices.Contains(b.receivers, r.Receiver) {
		return failure(Fail, refusedClass, "the application has no transport %.200q: use failed:retry --to with one that it has", r.Receiver), nil
	}
	return b.breaks.run(r, func() (Result, error) {
		result, err := b.workerPool.Handle(ctx, r)
		if result.Verdict == Unavailable && result.last {
			b.Trim(0) // the idle processes have lost their connections too
		}
		return result, err
	})
}

// bridgeProtocol is private to msgctl and the files of setup-bridge.
type bridgeProtocol struct {
	Duties
	opts Options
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
	} else {
		args = append(args, "--quiet")
	}
	return slices.Concat(args, []string{"--"}, p.Receivers)
}

// attach leaves stdin empty: a handler that read the records there would hang.
func (bridgeProtocol) attach(cmd *exec.Cmd, records, replies *os.File) {
	cmd.Env = append(cmd.Environ(), "MSGCTL_BRIDGE=1")
	cmd.ExtraFiles = []*os.File{replies, records}
}

func (bridgeProtocol) greets() bool { return true }

// A reply can hold a whole message, with every byte escaped.
func (bridgeProtocol) maxReply() int { return 4 * envelope.MaxSize }

func (p bridgeProtocol) checkHello(line []byte) error {
	var hello struct {
		Hello int
		// The transports that the application records itself, the connections
		// that can hold an inbox entry, and the buses that close them.
		Native, Connections, Closing []string
	}
	if json.Unmarshal(line, &hello) != nil || hello.Hello != bridge.Protocol {
		return fmt.Errorf("%w: the application's bridge speaks protocol %d, and this msgctl %d: run msgctl setup-bridge, then php bin/console cache:clear",
			ErrCannotStart, hello.Hello, bridge.Protocol)
	}
	for _, in := range p.Inboxes {
		var problem string
		switch native := in.Native || slices.Contains(hello.Native, in.Consumer); {
		case native && len(in.Keys) > 0:
			problem = "is the application's own, which knows no key: remove key, or keep the inbox in " + config.FileName + " alone"
		case native:
		case !slices.Contains(hello.Connections, in.Connection):
			problem = fmt.Sprintf("needs a Doctrine connection %q with auto_commit in the application: set inbox.connection to the one that its handlers write to", in.Connection)
		case len(hello.Closing) > 0:
			problem = fmt.Sprintf("could never commit, since the bus %s has doctrine_close_connection: remove that middleware", hello.Closing[0])
		}
		if problem != "" {
			return fmt.Errorf("%w: the inbox of %q %s", ErrCannotStart, in.Consumer, problem)
		}
	}
	return nil
}

type bridgeEntry struct {
	Connection    string   `json:"connection"`
	Table         string   `json:"table"`
	Consumer      string   `json:"consumer"`
	ID            string   `json:"id"`
	Native        bool     `json:"native"`
	Transactional []string `json:"transactional"`
}

func (p bridgeProtocol) encode(r *Request) ([]byte, error) {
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

func (bridgeProtocol) decode(line []byte, id string) (Result, error) {
	var r struct {
		reply
		ErrorCode                  string `json:"error_code"`
		Stopping, Broke, Duplicate bool
		Resend                     *struct {
			Resend
			DelayMS float64 `json:"delay_ms"`
		}
	}
	if json.Unmarshal(line, &r) != nil || r.ID != id {
		return Result{}, errors.New("the application wrote something other than a reply on file descriptor 3")
	}
	result := Result{Verdict: r.Result, Error: envelope.Error{Class: r.ErrorClass, Code: r.ErrorCode, Message: r.Error}, Duplicate: r.Duplicate, last: r.Stopping, broke: r.Broke}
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
		result.Resend, result.Delay = &r.Resend.Resend, new(config.Milliseconds(r.Resend.DelayMS))
	}
	return result, nil
}
