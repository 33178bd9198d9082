package transport_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"msgctl/internal/envelope"
	"msgctl/internal/testenv/memqueue"
	"msgctl/internal/transport"
	"msgctl/internal/transport/broker"
)

func outgoing(bodies string) (messages []transport.Outgoing) {
	for body := range strings.FieldsSeq(bodies) {
		messages = append(messages, transport.Outgoing{Encoded: envelope.Encoded{Body: body}})
	}
	return messages
}

// claimed returns a queue, and a settlement that releases each of its messages.
func claimed(t *testing.T, bodies string) (*memqueue.Queue, []*transport.Settlement) {
	q := &memqueue.Queue{}
	_ = q.Send(t.Context(), outgoing(bodies))
	batch, _ := q.Claim(t.Context(), transport.Limit{Count: 100})
	var settlements []*transport.Settlement
	for _, m := range batch.Messages {
		settlements = append(settlements, &transport.Settlement{Message: m, Next: transport.Outgoing{Encoded: m.Encoded}})
	}
	return q, settlements
}

func failing(err error, call string, bodies ...string) func(context.Context, string, string) error {
	return func(_ context.Context, c, body string) error {
		if c == call && (len(bodies) == 0 || slices.Contains(bodies, body)) {
			return err
		}
		return nil
	}
}

func expectStatuses(t *testing.T, q *memqueue.Queue, settlements []*transport.Settlement, want ...transport.Status) {
	t.Helper()
	var got []transport.Status
	for _, r := range transport.Settle(t.Context(), q.Transport(), settlements) {
		got = append(got, r.Status)
	}
	if !slices.Equal(got, want) {
		t.Fatalf("statuses: got %v, want %v", got, want)
	}
}

func expectBodies(t *testing.T, q *memqueue.Queue, want string) {
	t.Helper()
	if got := strings.Join(q.Bodies(), " "); got != want {
		t.Fatalf("stored: got %q, want %q", got, want)
	}
}

const notYet, done, lost, refused = transport.NotYet, transport.Done, transport.Lost, transport.Refused

var down = broker.Unreachable("down")

func TestEachMessageGetsItsOwnResult(t *testing.T) {
	q, s := claimed(t, "deleted moved released taken")
	target := &memqueue.Queue{}
	s[0].Delete, s[1].To, s[3].To = true, target, target
	_, _ = q.Release(t.Context(), transport.MessagesOf(s[3:]), 0)
	expectStatuses(t, q, s, done, done, done, lost)
	expectBodies(t, q, "released taken")
	expectBodies(t, target, "moved")
}

func TestRefusedMessagesHoldUpNoOtherAndNoneIsDoubled(t *testing.T) {
	q, s := claimed(t, "a b c d e")
	target := &memqueue.Queue{Before: failing(broker.Refused("no"), "send", "b", "e")}
	for _, each := range s {
		each.To = target
	}
	expectStatuses(t, q, s, done, refused, done, done, refused)
	expectBodies(t, q, "b e")
	expectBodies(t, target, "a c d")
}

func TestMoveWhoseDeleteFailedIsNotSentAgain(t *testing.T) {
	q, s := claimed(t, "a")
	target := &memqueue.Queue{}
	s[0].To, q.Before = target, failing(down, "delete")
	expectStatuses(t, q, s, notYet)
	q.Before = nil
	expectStatuses(t, q, s, done)
	expectBodies(t, q, "")
	expectBodies(t, target, "a")
}

func TestFollowUpsAreStoredOnceOverManyTries(t *testing.T) {
	q, s := claimed(t, "1 2")
	healthy, flaky := &memqueue.Queue{}, &memqueue.Queue{Before: failing(down, "send", "y2")}
	for i, parent := range s {
		parent.Delete, parent.FollowUps = true, []transport.Outbound{
			{To: healthy, Messages: outgoing(fmt.Sprint("w", i+1))}, {To: flaky, Messages: outgoing(fmt.Sprintf("x%d y%[1]d", i+1))},
		}
	}
	expectStatuses(t, q, s, done, notYet)
	expectStatuses(t, q, s[1:], notYet)
	flaky.Before = nil
	expectStatuses(t, q, s[1:], done)
	expectBodies(t, q, "")
	expectBodies(t, healthy, "w1 w2")
	expectBodies(t, flaky, "x1 y1 x2 y2")
}

func TestMessageThatIsGoneAfterAnUncertainTryIsNeitherLostNorDone(t *testing.T) {
	q, s := claimed(t, "a")
	s[0].Delete, q.Before = true, failing(down, "delete")
	expectStatuses(t, q, s, notYet)
	q.Before = nil
	_, _ = q.Delete(t.Context(), transport.MessagesOf(s)) // as if that try had committed
	expectStatuses(t, q, s, transport.Gone)
}

func TestRefusedReleaseIsWaitedOut(t *testing.T) {
	q, s := claimed(t, "a b")
	q.Before = failing(broker.Refused("no"), "release")
	expectStatuses(t, q, s, notYet, notYet)
}
