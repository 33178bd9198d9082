package amqp

import "testing"

func TestNoAcknowledgementCoversAnUnsettledOrUnseenDelivery(t *testing.T) {
	var d deliveries
	for _, tag := range []uint64{1, 2, 3, 5} {
		d.noteDelivery(tag)
	}
	for _, step := range []struct{ settled, first uint64 }{{2, 1}, {1, 3}, {5, 3}, {3, 4}, {4, 6}} {
		if first := d.noteSettled(map[uint64]bool{step.settled: true}); first != step.first {
			t.Errorf("after %d is settled: got %d, want %d", step.settled, first, step.first)
		}
	}
}
