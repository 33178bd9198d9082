package transport

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"msgctl/internal/envelope"
)

// pickyTarget stores the bodies that it does not refuse.
type pickyTarget struct {
	Sender
	refuses map[string]bool
	stored  []string
}

func (p *pickyTarget) Send(_ context.Context, messages []Outgoing) error {
	partial := &PartialError{Err: errors.New("refused"), Stored: make([]bool, len(messages))}
	for i, m := range messages {
		if !p.refuses[m.Body] {
			partial.Stored[i], p.stored = true, append(p.stored, m.Body)
		}
	}
	if slices.Contains(partial.Stored, false) {
		return partial
	}
	return nil
}

func (l Loan) Lend(ctx context.Context, _ Limit, forward Forward) error {
	_, err := forward(ctx, l)
	return err
}

func TestRelayRemovesWhatArrivedAndLeavesNoGapInAnOrderedLine(t *testing.T) {
	for seed := range uint64(500) {
		random, refuses, routes := rand.New(rand.NewPCG(seed, 0)), map[string]bool{}, map[*Message]Sender{}
		targets, loan, ordered := []*pickyTarget{{refuses: refuses}, {refuses: refuses}}, Loan{More: true}, seed%2 == 0
		for range 1 + random.IntN(3) {
			line := Line{Ordered: ordered}
			for range 1 + random.IntN(max(6, 3*partSize-60*int(seed))) {
				m := &Message{Encoded: envelope.Encoded{Body: strconv.Itoa(len(routes))}}
				line.Messages, refuses[m.Body] = append(line.Messages, m), seed > 10 && random.IntN(20) == 0
				routes[m] = []Sender{targets[0], targets[1], nil}[max(0, random.IntN(min(20, 8+int(seed)))-17)]
			}
			loan.Lines = append(loan.Lines, line)
		}
		relayed, more, err := Relay(t.Context(), t.Context(), loan, Limit{}, func(m *Message) (Sender, Outgoing) {
			return routes[m], Outgoing{Encoded: m.Encoded}
		})
		if err != nil || more != (len(relayed) == len(routes)) {
			t.Fatalf("seed %d: %d of %d were relayed, with %v and %v", seed, len(relayed), len(routes), more, err)
		}
		for _, line := range loan.Lines {
			for i, m := range line.Messages {
				arrived := routes[m] != nil && slices.Contains(routes[m].(*pickyTarget).stored, m.Body)
				overtakes := arrived && i > 0 && (!slices.Contains(relayed, line.Messages[i-1]) || routes[m] != routes[line.Messages[0]])
				heldUp := !arrived && routes[m] != nil && !refuses[m.Body]
				if arrived != slices.Contains(relayed, m) || ordered && overtakes || !ordered && heldUp {
					t.Fatalf("seed %d: message %s arrived: %v, overtook: %v, was held up: %v", seed, m.Body, arrived, overtakes, heldUp)
				}
			}
		}
	}
}
