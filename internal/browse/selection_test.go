package browse_test

import (
	"fmt"
	"testing"
	"time"

	"msgctl/internal/browse"
	"msgctl/internal/envelope"
	"msgctl/internal/testenv/fixture"
	"msgctl/internal/transport"
)

func TestSelectingAndGroupingFailures(t *testing.T) {
	p := fixture.New(t, "{failure_transport: failed, transports: {failed: 'doctrine://default?queue_name=failed'}}")
	failed := p.Config.Transports[0]
	queue, err := p.Open(failed)
	fixture.Must(t, err)
	for n, cause := range []string{"order 17 is gone", "order 18 is gone", "no mail for ann@example.com", "order 17 is late"} {
		e, err := envelope.Decode(envelope.Encoded{Body: fmt.Sprintf(`{"even":%v}`, n%2 == 0), Headers: `{"type":"A"}`})
		fixture.Must(t, err)
		e.StampFailure(envelope.Error{Class: "E", Message: cause}, envelope.Origin{Transport: "async"}, time.Now())
		stored, err := e.Encode(envelope.Signing{})
		fixture.Must(t, err)
		fixture.Must(t, queue.Send(t.Context(), []transport.Outgoing{{Encoded: stored}}))
	}
	for _, c := range []struct {
		filter browse.Filter
		want   string
	}{
		{browse.Filter{}, "[2 order * is gone 1 no mail for ann@example.com 1 order 17 is late] []"},
		{browse.Filter{Limit: 1}, "[1 order 17 is gone] []"},
		{browse.Filter{Error: "17"}, "[1 order 17 is gone 1 order 17 is late] []"},
		{browse.Filter{Where: []browse.Field{{Path: "even", Value: "false"}}, Error: "gone"}, "[1 order 18 is gone] []"},
		{browse.Filter{IDs: []string{"3", "9"}}, "[1 no mail for ann@example.com] [9]"},
		{browse.Filter{OriginalTransport: "other"}, "[] []"},
	} {
		selection, err := browse.Select(t.Context(), p.Config, p.Set, failed, c.filter)
		fixture.Must(t, err)
		cursor := selection.Cursor()
		groups, err := browse.Groups(t.Context(), cursor, true)
		fixture.Must(t, err)
		var found []any
		for _, g := range groups {
			found = append(found, g.Count, g.Error)
		}
		if got := fmt.Sprint(found, cursor.Missing()); got != c.want {
			t.Errorf("%+v: got %s", c.filter, got)
		}
	}
}
