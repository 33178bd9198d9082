package transport

import (
	"context"
	"errors"
	"slices"
	"time"
)

// Settlement is what is to become of a message. If only Message and Next.Delay are set, it is released.
// Settle records its progress here, so the same Settlement must be passed to every try.
type Settlement struct {
	Message *Message
	// Delete removes the message, once its FollowUps are stored.
	Delete    bool
	FollowUps []Outbound
	// To, if set, gets Next in the message's place.
	To   Sender
	Next Outgoing

	uncertain bool // an earlier try may have succeeded
}

// Status is how far a Settlement has come.
type Status int

// The statuses.
const (
	NotYet  Status = iota // a server is down, and it can be tried again
	Done                  // it is stored for good
	Gone                  // either an earlier try has stored it, or the message has changed hands
	Lost                  // the message has changed hands, and nothing was written
	Refused               // this very message is not taken, and is still held
)

// Result is the answer to one Settlement.
type Result struct {
	Status Status
	Err    error // why it is NotYet or Refused
}

// ByTarget reports whether the fault lies with the transport that was written to, and not with the message's own.
func (r Result) ByTarget() bool { return errors.As(r.Err, new(*TargetError)) }

// operation is what the settlements that share one transaction have in common.
type operation struct {
	delete, dispatch bool
	to               Sender
	delay            time.Duration // of a release
}

func (s *Settlement) operation() operation {
	switch {
	case len(s.FollowUps) > 0:
		return operation{dispatch: true}
	case s.Delete || s.Message.Sent:
		return operation{delete: true}
	case s.To != nil:
		return operation{to: s.To}
	default:
		return operation{delay: s.Next.Delay}
	}
}

// Settle deletes, moves or releases messages of one transport in as few transactions as it can, and gives each its result.
// A message that is refused holds up no other.
func Settle(ctx context.Context, from Receiver, settlements []*Settlement) []Result {
	s := settler{from: from, results: map[*Settlement]Result{}}
	var order []operation
	groups := map[operation][]*Settlement{}
	for _, settlement := range settlements {
		op := settlement.operation()
		if groups[op] == nil {
			order = append(order, op)
		}
		groups[op] = append(groups[op], settlement)
	}
	for _, op := range order {
		s.settle(ctx, op, groups[op])
	}
	results := make([]Result, len(settlements))
	for i, settlement := range settlements {
		result, notDone := s.results[settlement]
		results[i] = result
		if !notDone {
			results[i].Status = Done
		}
	}
	return results
}

type settler struct {
	from    Receiver
	results map[*Settlement]Result // of those that are not Done
	outage  error                  // of the transport itself, after which nothing more is tried
}

func (s *settler) settle(ctx context.Context, op operation, group []*Settlement) {
	if s.outage != nil {
		s.report(group, Result{NotYet, s.outage})
		return
	}
	lost, err := op.run(ctx, s.from, group)
	result := Result{Status: op.statusAfter(err), Err: err}
	if result.ByTarget() { // the target may have taken some, which then only have to be deleted
		stored := func(m *Settlement) bool { return m.operation().delete }
		if taken := slices.DeleteFunc(slices.Clone(group), func(m *Settlement) bool { return !stored(m) }); len(taken) > 0 {
			s.settle(ctx, operation{delete: true}, taken)
			group = slices.DeleteFunc(slices.Clone(group), stored)
			if result.Status == Refused && len(group) == 1 {
				s.settle(ctx, op, group) // on its own, for an error that is certainly about it
				return
			}
		}
	}
	switch half := len(group) / 2; {
	case err == nil:
		for _, m := range group {
			switch {
			case !slices.Contains(lost, m.Message):
			case m.uncertain:
				s.results[m] = Result{Status: Gone}
			default:
				s.results[m] = Result{Status: Lost}
			}
		}
	case result.Status == Refused && half > 0:
		s.settle(ctx, op, group[:half])
		s.settle(ctx, op, group[half:])
	case result.Status == NotYet && !result.ByTarget():
		for _, m := range group {
			m.uncertain = true
		}
		s.outage = err
		fallthrough
	default:
		s.report(group, result)
	}
}

func (s *settler) report(group []*Settlement, result Result) {
	for _, m := range group {
		s.results[m] = result
	}
}

func (op operation) run(ctx context.Context, from Receiver, group []*Settlement) (lost []*Message, err error) {
	switch {
	case op.dispatch:
		return from.Dispatch(ctx, group)
	case op.delete:
		return from.Delete(ctx, MessagesOf(group))
	case op.to == nil:
		return from.Release(ctx, MessagesOf(group), op.delay)
	}
	moves := make([]Move, len(group))
	for i, s := range group {
		moves[i] = Move{From: s.Message, Outgoing: s.Next}
	}
	return from.Move(ctx, op.to, moves)
}

func (op operation) statusAfter(err error) Status {
	switch {
	case err == nil:
		return Done
	case op == operation{delay: op.delay}: // nothing could take the place of a release
		return NotYet
	case errors.Is(err, ErrRefused):
		return Refused
	case op.dispatch && errors.As(err, new(*TargetError)) && !errors.Is(err, ErrUnreachable) && !errors.Is(err, ErrLogin):
		return Refused // nothing has checked a follow-up's target, so it may not exist
	default:
		return NotYet
	}
}

// MessagesOf returns the message of each settlement.
func MessagesOf(settlements []*Settlement) []*Message {
	messages := make([]*Message, len(settlements))
	for i, s := range settlements {
		messages[i] = s.Message
	}
	return messages
}

// FollowUpsOf gathers the follow-ups of several messages by their transport.
func FollowUpsOf(parents []*Settlement) (all []Outbound) {
	for _, parent := range parents {
		for _, out := range parent.FollowUps {
			all = AddOutbound(all, out.To, out.Messages...)
		}
	}
	return all
}

// SendFollowUps sends one entry of FollowUpsOf(parents), and takes the messages that
// were stored off the parents' lists, so that another try does not repeat them.
func SendFollowUps(ctx context.Context, parents []*Settlement, out Outbound) error {
	err, position := out.To.Send(ctx, out.Messages), -1
	for _, parent := range parents {
		for i, own := range parent.FollowUps {
			if own.To == out.To {
				parent.FollowUps[i].Messages = nil
				for _, m := range own.Messages {
					position++
					if !Stored(err, position) {
						parent.FollowUps[i].Messages = append(parent.FollowUps[i].Messages, m)
					}
				}
			}
		}
		parent.FollowUps = slices.DeleteFunc(parent.FollowUps, func(own Outbound) bool { return len(own.Messages) == 0 })
	}
	return err
}
