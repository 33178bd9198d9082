package transport

import (
	"context"
	"slices"
	"sync"
	"time"
)

// sendPatience bounds a relay's wait for other servers. It leaves time to remove what did arrive before the loan runs out.
const sendPatience = 7500 * time.Millisecond

// partSize is how many messages are routed at a time. One part is routed while the database writes the part before it.
const partSize = 400

// Lender is a Receiver that can hand out messages without claiming them.
type Lender interface {
	// Lend keeps other workers from some available messages while it calls forward, at most once. It then removes
	// the messages that forward has returned, and leaves the others as they were. It may run beside any other call.
	Lend(ctx context.Context, limit Limit, forward Forward) error
}

// Forward stores some of a loan's messages elsewhere, and returns those. After an error, none is removed.
type Forward func(ctx context.Context, loan Loan) (stored []*Message, err error)

// Loan is the messages of one Lend.
type Loan struct {
	Lines []Line
	More  bool // the transport is likely to have further messages
	// Insert, if set, writes to a transport in the transaction that removes the messages. It reports false if it cannot.
	Insert func(ctx context.Context, to Sender, messages []Outgoing) (inserted bool, err error)
}

// Line is messages, oldest first. If it is ordered, none may be stored before the one ahead of it.
type Line struct {
	Messages []*Message
	Ordered  bool
}

// Messages returns those of all the lines.
func (l Loan) Messages() (all []*Message) {
	for _, line := range l.Lines {
		all = append(all, line.Messages...)
	}
	return all
}

// Route says where a message is to go. It returns no Sender for one that is not simply forwarded.
type Route func(*Message) (Sender, Outgoing)

// Relay forwards a batch with no claim, and returns the messages that have arrived and been removed. Any other stays where it is,
// and so does the rest of its line if that is ordered. A claim will meet its trouble again, and act on it.
// more is set if all went well and there is a backlog. When sending ends, Relay stops waiting for other servers.
func Relay(ctx, sending context.Context, from Lender, limit Limit, route Route) (relayed []*Message, more bool, err error) {
	err = from.Lend(ctx, limit, func(ctx context.Context, loan Loan) ([]*Message, error) {
		lent := len(loan.Messages())
		parts := make(chan parcels, 1+lent/partSize)
		var packing sync.WaitGroup
		defer packing.Wait()
		packing.Go(func() { pack(loan.Lines, route, parts) })
		stored, err := deliver(ctx, sending, loan, parts)
		relayed = stored
		more = loan.More && len(stored) > 0 && len(stored) == lent
		return stored, err
	})
	if err != nil {
		return nil, false, err
	}
	return relayed, more, nil
}

// parcel is what one call sends to one transport.
type parcel struct {
	Outbound
	ordered   bool
	originals []*Message
}

type parcels []*parcel

// add puts messages behind those that go the same way.
func (ps *parcels) add(to Sender, ordered bool, messages []Outgoing, originals []*Message) {
	i := slices.IndexFunc(*ps, func(p *parcel) bool { return p.To == to && p.ordered == ordered })
	if i < 0 {
		i = len(*ps)
		*ps = append(*ps, &parcel{Outbound: Outbound{To: to}, ordered: ordered})
	}
	p := (*ps)[i]
	p.Messages = append(p.Messages, messages...)
	p.originals = append(p.originals, originals...)
}

// pack ends an ordered line at its first message that stays or goes elsewhere, since two transports keep no order between them.
func pack(lines []Line, route Route, parts chan<- parcels) {
	defer close(parts)
	var part parcels
	packed := 0
	for _, line := range lines {
		var first Sender
		for _, m := range line.Messages {
			to, next := route(m)
			if line.Ordered && (to == nil || first != nil && to != first) {
				break
			}
			if to == nil {
				continue
			}
			first = to
			part.add(to, line.Ordered, []Outgoing{next}, []*Message{m})
			packed++
			if packed%partSize == 0 {
				parts <- part
				part = nil
			}
		}
	}
	parts <- part
}

// deliver writes within the loan's transaction first, since an error there undoes all of it. It sends to other servers in parallel.
func deliver(ctx, sending context.Context, loan Loan, parts <-chan parcels) (stored []*Message, err error) {
	sending, cancel := context.WithTimeout(sending, sendPatience)
	defer cancel()
	var away parcels
	for part := range parts {
		for _, p := range part {
			inserted := false
			if loan.Insert != nil {
				inserted, err = loan.Insert(ctx, p.To, p.Messages)
			}
			if err != nil {
				return nil, err
			}
			if inserted {
				stored = append(stored, p.originals...)
			} else {
				away.add(p.To, p.ordered, p.Messages, p.originals)
			}
		}
	}
	arrived := make([][]*Message, len(away))
	var sends sync.WaitGroup
	for i, p := range away {
		sends.Go(func() { arrived[i] = p.send(sending) })
	}
	sends.Wait()
	return append(stored, slices.Concat(arrived...)...), nil
}

func (p *parcel) send(ctx context.Context) (stored []*Message) {
	if p.ordered {
		n, _ := SendInOrder(ctx, p.To, p.Messages)
		return p.originals[:n]
	}
	err := p.To.Send(ctx, p.Messages)
	for i, m := range p.originals {
		if Stored(err, i) {
			stored = append(stored, m)
		}
	}
	return stored
}
