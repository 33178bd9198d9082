package testenv

import (
	"bytes"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// commitMessage is how pgx ends a transaction, on an unencrypted connection.
var commitMessage = []byte("Q\x00\x00\x00\x0bcommit\x00")

// Proxy stands between clients and a loopback port, and breaks their connections on demand.
type Proxy struct {
	Port int
	// Sent counts the writes of clients, which is about their round trips.
	Sent atomic.Int64
	// Doubted counts the commits that BreakCommits has broken.
	Doubted atomic.Int64

	listener   net.Listener
	target     string
	breakEvery atomic.Int64
	commits    atomic.Int64
	refusing   atomic.Bool

	mu     sync.Mutex
	links  map[*link]bool
	silent bool
}

type link struct {
	client, server net.Conn
	silent         atomic.Bool
}

func (l *link) close() {
	_ = l.client.Close()
	_ = l.server.Close()
}

// StartProxy starts a proxy to a port of this machine.
func StartProxy(port int) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{
		Port: listener.Addr().(*net.TCPAddr).Port, listener: listener, target: "127.0.0.1:" + strconv.Itoa(port), links: map[*link]bool{},
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go p.serve(client)
		}
	}()
	return p, nil
}

func (p *Proxy) serve(client net.Conn) {
	if p.refusing.Load() {
		_ = client.Close()
		return
	}
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		_ = client.Close()
		return
	}
	l := &link{client: client, server: server}
	p.mu.Lock()
	p.links[l] = true
	l.silent.Store(p.silent)
	p.mu.Unlock()
	go p.pump(l, client, server)
	p.pump(l, server, client)
}

func (p *Proxy) pump(l *link, from, to net.Conn) {
	buf := make([]byte, 64<<10)
	for {
		n, err := from.Read(buf)
		if l.silent.Load() { // not even the end of the connection gets through
			if err != nil {
				return
			}
			continue
		}
		if err == nil && from == l.client {
			p.Sent.Add(1)
			if p.breakCommit(l, buf[:n]) {
				break
			}
		}
		if _, writeErr := to.Write(buf[:n]); err != nil || writeErr != nil {
			break
		}
	}
	l.close()
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.links, l)
}

// breakCommit cuts the client off at a commit. In turn, the commit is dropped,
// arrives at once, or arrives only after the client has given up on it.
func (p *Proxy) breakCommit(l *link, data []byte) bool {
	every := p.breakEvery.Load()
	if every == 0 || !bytes.Equal(data, commitMessage) || p.commits.Add(1)%every != 0 {
		return false
	}
	_ = l.client.Close()
	if way := p.Doubted.Add(1) % 3; way > 0 {
		time.Sleep(time.Duration(way-1) * 300 * time.Millisecond)
		_, _ = l.server.Write(data)
	}
	return true
}

// BreakCommits leaves the outcome of every nth commit unknown to its client. 0 ends that.
func (p *Proxy) BreakCommits(n int) { p.breakEvery.Store(int64(n)) }

// Cut closes every connection.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.close()
	}
	clear(p.links)
}

// SetRefusing starts or ends a spell in which the server seems to be down.
func (p *Proxy) SetRefusing(refusing bool) {
	p.refusing.Store(refusing)
	if refusing {
		p.Cut()
	}
}

// SetSilent starts or ends a spell in which connections swallow everything.
// Those that are open during it stay silent for good.
func (p *Proxy) SetSilent(silent bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.silent = silent
	if silent {
		for l := range p.links {
			l.silent.Store(true)
		}
	}
}

// Close ends the proxy and its connections.
func (p *Proxy) Close() {
	_ = p.listener.Close()
	p.Cut()
}
