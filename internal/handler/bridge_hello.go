package handler

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"msgctl/bridge"
	"msgctl/internal/config"
)

// newestTested is the newest Symfony that the tests run the bridge on.
var newestTested = config.Version{Major: 8, Minor: 1}

const updateBridge = "run msgctl setup-bridge, then php bin/console cache:clear"

// hello is the first line of a bridge process.
type hello struct {
	Hello int
	// The bridge of the first release gives none of these six.
	Revision   int
	Symfony    string
	Transports []string // that its worker reads
	PID        int      // 0 if it cannot take a signal
	ReplacedBy string   `json:"replaced_by"`
	Directory  string
	// Native lists the transports whose inbox the application keeps itself. Connections lists those that
	// can hold an inbox entry. Closing lists the buses that have the doctrine_close_connection middleware.
	Native, Connections, Closing []string
	Batching                     []string // the classes of its batch handlers
	Prefetch                     bool     // it takes records ahead
}

func (p *bridgeProtocol) checkHello(line []byte, from *workerProcess) error {
	var h hello
	if json.Unmarshal(line, &h) != nil || h.Hello != bridge.Protocol {
		return fmt.Errorf("%w: the application's bridge speaks protocol %d, and this msgctl %d: "+updateBridge, ErrCannotStart, h.Hello, bridge.Protocol)
	}
	if p.opts.Bridge.Stop.NoteReplacedBy(h.ReplacedBy) || p.opts.Bridge.Stop.noteRunningIn(h.Directory) {
		return errReplaced
	}
	if err := p.checkInboxes(h); err != nil {
		return err
	}
	p.opts.Bridge.Stop.passOn(from.process, h.PID)
	if h.Prefetch {
		from.prefetch = maxPrefetch
	}
	if len(h.Batching) > 0 {
		p.warnedOfBatches.Do(func() { p.warnOfBatches(h.Batching) })
	}
	if h.Revision == 0 {
		return p.checkFirstRelease()
	}
	for _, name := range p.Receivers {
		if !slices.Contains(h.Transports, name) { // Symfony 8.1 reads each name as a regular expression
			return fmt.Errorf("%w: Symfony's worker did not take up the transport %q: give it a name of letters, digits, - and _", ErrCannotStart, name)
		}
	}
	if version, _ := config.ParseVersion(h.Symfony); version.AtLeast(newestTested.Major, newestTested.Minor+1) {
		p.warned.Do(func() {
			p.opts.Log.Warn("this Symfony is newer than msgctl was tested with; a message is kept whenever its worker does something unexpected",
				"symfony", version.String(), "tested", newestTested.String())
		})
	}
	return nil
}

func (p *bridgeProtocol) warnOfBatches(handlers []string) {
	var transports []string
	for _, in := range p.Inboxes {
		transports = append(transports, in.Consumer)
	}
	if len(transports) > 0 {
		p.opts.Log.Warn("behind an inbox, batch handlers get one message at a time", "transports", strings.Join(slices.Compact(transports), ","), "handlers", strings.Join(handlers, ","))
	}
}

var consoleOf54 = regexp.MustCompile(`(?m)^Symfony 5\.4\.`)

// checkFirstRelease allows the bridge of the first release only on Symfony 5.4. That bridge takes the
// receiver's ack() for success, but later versions of Symfony also call ack() for a message that will
// be retried. Each process is checked, since a deploy can change Symfony under a running worker.
func (p *bridgeProtocol) checkFirstRelease() error {
	locked := p.opts.Bridge.Symfony // of Messenger, which may be newer than the kernel
	out, _ := p.command("--version", "--no-ansi", "--env="+p.opts.Bridge.Env).Output()
	if !consoleOf54.Match(out) || locked.AtLeast(6, 0) {
		return fmt.Errorf("%w: the application has the bridge of msgctl's first release, which on any Symfony but 5.4 can delete a message whose handler throws: "+updateBridge, ErrCannotStart)
	}
	p.firstRelease.Store(true)
	p.warned.Do(func() {
		p.opts.Log.Warn("the application has the bridge of msgctl's first release, which is safe only on Symfony 5.4 with debug mode off: " + updateBridge)
	})
	return nil
}

func (p *bridgeProtocol) checkInboxes(h hello) error {
	for _, in := range p.Inboxes {
		var problem string
		switch native := in.Native || slices.Contains(h.Native, in.Consumer); {
		case native && len(in.Keys) > 0:
			problem = "is the application's own, which knows no key: remove key, or keep the inbox in " + config.FileName + " alone"
		case native:
		case !slices.Contains(h.Connections, in.Connection):
			problem = fmt.Sprintf("needs a Doctrine connection %q with auto_commit in the application: set inbox.connection to the one that its handlers write to", in.Connection)
		case len(h.Closing) > 0:
			problem = fmt.Sprintf("could never commit, since the bus %s has doctrine_close_connection: remove that middleware", h.Closing[0])
		}
		if problem != "" {
			return fmt.Errorf("%w: the inbox of %q %s", ErrCannotStart, in.Consumer, problem)
		}
	}
	return nil
}
