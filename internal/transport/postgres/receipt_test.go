package postgres

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

func TestWhichRowsShowAClaim(t *testing.T) {
	at := func(second int64) pgtype.Timestamp {
		return pgtype.Timestamp{Time: time.Unix(second, 0).UTC(), Valid: true}
	}
	// It was claimed at second 10, refreshed at 20, and perhaps at 30.
	held := claim{id: 1, checksum: 7, epoch: "a", version: version{200, at(20)}, nextVersion: version{300, at(30)}, times: span{at(10), at(30)}}
	for name, c := range map[string]struct {
		row  rowState
		want bool
	}{
		"as it was left":                    {rowState{id: 1, checksum: 7, epoch: "a", version: version{200, at(20)}}, true},
		"after the uncertain refresh":       {rowState{id: 1, checksum: 7, epoch: "a", version: version{300, at(30)}}, true},
		"claimed by another in that second": {rowState{id: 1, checksum: 7, epoch: "a", version: version{201, at(20)}}, false},
		"copied":                            {rowState{id: 1, checksum: 7, epoch: "b", version: version{5, at(20)}}, true},
		"copied before the refreshes":       {rowState{id: 1, checksum: 7, epoch: "b", version: version{100, at(10)}}, true},
		"copied before the claim":           {rowState{id: 1, checksum: 7, epoch: "b", version: version{xmin: 200}}, false},
		"copied with an earlier claim":      {rowState{id: 1, checksum: 7, epoch: "b", version: version{200, at(9)}}, false},
		"copied, and claimed since":         {rowState{id: 1, checksum: 7, epoch: "b", version: version{200, at(31)}}, false},
		"another message with its id":       {rowState{id: 1, checksum: 8, epoch: "b", version: version{200, at(20)}}, false},
	} {
		if got := held.shows(c.row); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
