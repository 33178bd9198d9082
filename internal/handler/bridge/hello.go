package bridge

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	bundle "msgctl/bridge"
	"msgctl/internal/config"
	"msgctl/internal/handler"
	"msgctl/internal/handler/process"
)

// newestTested is the newest Symfony that the tests run the bridge on.
var newestTested = config.Version{Major: 8, Minor: 1}

// hello is the first line of a bridge process.
type hello struct {
	Hello           int
	Symfony         string
	Transports      []string // that its worker reads
	PID             int      // 0 if it cannot take a signal
	StopRequestedAt float64
	Directory       string
	// Native lists the transports whose inbox the application keeps itself. Connections lists those that
	// can hold an inbox entry. Closing lists the buses that have the doctrine_close_connection middleware.
	Native, Connections, Closing []string
	Batching                     []string // the classes of its batch handlers
}

// setup is what a process is told as it starts: the connections of the transports that it
// reads, those that hold any transport or inbox, and the others that have been seen writable.
type setup struct {
	Consumed []string `json:"consumed"`
	Homes    []string `json:"homes"`
	Writable []string `json:"writable"`
}

func (h *Handler) setup() string {
	var s setup
	for _, t := range h.options.Config.Transports {
		if t.Kind == config.Doctrine && slices.Contains(h.workload.Transports, t.Name) {
			s.Consumed = append(s.Consumed, t.Queue.Connection)
		}
		if t.Inbox != nil {
			s.Homes = append(s.Homes, t.Inbox.Connection)
		}
	}
	s.Homes = append(s.Homes, h.options.Config.ConnectionsInUse()...)
	for name := range h.writable.Range {
		s.Writable = append(s.Writable, name.(string))
	}
	text, _ := json.Marshal(s)
	return string(text)
}

// Boot implements process.Starter.
func (h *Handler) Boot(ctx context.Context) (*child, error) {
	c, said, err := h.boot(ctx)
	if err != nil {
		return nil, err
	}
	stopped := h.options.Stop.NoteRequest(said.StopRequestedAt) || h.options.Stop.noteRunningIn(said.Directory)
	if stopped {
		c.Retire(func([]byte) {})
		return nil, errStopped
	}
	h.options.Stop.passOn(c.Process, said.PID)
	return c, nil
}

func (h *Handler) boot(ctx context.Context) (c *child, said hello, err error) {
	c = &child{handler: h, deferred: map[int]chan<- handler.Result{}}
	err = h.launch(ctx, func(peer *process.Peer) (err error) {
		c.Peer = peer
		said, err = h.awaitHello(ctx, peer)
		return err
	})
	return c, said, err
}

func (h *Handler) awaitHello(ctx context.Context, peer *process.Peer) (said hello, err error) {
	spare := context.AfterFunc(ctx, func() {
		if errors.Is(context.Cause(ctx), process.ErrSlowBoot) {
			peer.Kill()
		}
		peer.SignalGroup(syscall.SIGTERM)
		peer.AwaitExit()
	})
	line, err := peer.ReadLine()
	inTime := spare()
	if !inTime {
		peer.Retire(func([]byte) {})
		return said, context.Cause(ctx)
	}
	if err != nil {
		peer.Abandon()
		return said, peer.ExplainEarlyEnd(h.started)
	}
	_ = json.Unmarshal(line, &said) // anything else has no protocol
	if err := h.checkHello(said); err != nil {
		peer.Retire(func([]byte) {})
		return said, err
	}
	return said, nil
}

func cannotStart(format string, args ...any) error {
	return fmt.Errorf("%w: %s", handler.ErrCannotStart, fmt.Sprintf(format, args...))
}

func (h *Handler) checkHello(said hello) error {
	if said.Hello != bundle.Protocol {
		return cannotStart("the application's bridge speaks protocol %d, and this msgctl %d: %s", said.Hello, bundle.Protocol, bundle.Update)
	}
	if err := h.checkInboxes(said); err != nil {
		return err
	}
	if len(said.Batching) > 0 {
		h.warnedOfBatches.Do(func() { h.warnOfBatches(said.Batching) })
	}
	for _, name := range h.workload.Transports {
		if !slices.Contains(said.Transports, name) { // Symfony 8.1 reads each name as a regular expression
			return cannotStart("Symfony's worker did not take up the transport %q: give it a name of letters, digits, - and _", name)
		}
	}
	if version, _ := config.ParseVersion(said.Symfony); version.AtLeast(newestTested.Major, newestTested.Minor+1) {
		h.warnedOfVersion.Do(func() {
			h.launcher.Log.Warn("this Symfony is newer than msgctl was tested with; a message is kept whenever its worker does something unexpected",
				"symfony", version.String(), "tested", newestTested.String())
		})
	}
	return nil
}

func (h *Handler) warnOfBatches(handlers []string) {
	var transports []string
	for _, in := range h.workload.Inboxes {
		transports = append(transports, in.Consumer)
	}
	if len(transports) > 0 {
		h.launcher.Log.Warn("behind an inbox, batch handlers get one message at a time",
			"transports", strings.Join(slices.Compact(transports), ","), "handlers", strings.Join(handlers, ","))
	}
}

func (h *Handler) checkInboxes(said hello) error {
	for _, in := range h.workload.Inboxes {
		var problem string
		switch native := in.Native || slices.Contains(said.Native, in.Consumer); {
		case native && len(in.Keys) > 0:
			problem = "is the application's own, which knows no key: remove key, or keep the inbox in " + config.FileName + " alone"
		case native:
		case !slices.Contains(said.Connections, in.Connection):
			problem = fmt.Sprintf("needs a Doctrine connection %q with auto_commit in the application: "+
				"set inbox.connection to the one that its handlers write to", in.Connection)
		case len(said.Closing) > 0:
			problem = fmt.Sprintf("could never commit, since the bus %s has doctrine_close_connection: remove that middleware", said.Closing[0])
		}
		if problem != "" {
			return cannotStart("the inbox of %q %s", in.Consumer, problem)
		}
	}
	return nil
}
