package keyed

import "slices"

// Progress is how far a table has been read. A row that commits late has a lower id than rows
// that were seen before it, so Read passes an id only once every transaction that could still commit it has ended.
type Progress struct {
	Read int64 `json:"read"` // every row up to this id has been seen
	// Final is an id up to which no further row can appear. It takes the value of Pending once all of Writers have ended.
	Final   int64    `json:"final"`
	Pending int64    `json:"pending"`
	Writers []string `json:"writers,omitempty"`
}

// Observe takes in the table's highest id, and the transactions that were writing to the table just after that was read.
func (p *Progress) Observe(highest int64, writers []string) {
	if !slices.ContainsFunc(p.Writers, func(w string) bool { return slices.Contains(writers, w) }) {
		p.Final, p.Pending, p.Writers = p.Pending, highest, writers
	}
	if len(writers) == 0 {
		p.Final = highest
	}
	// Ids may start again from the beginning, as after TRUNCATE.
	p.Final, p.Pending, p.Read = min(p.Final, highest), min(p.Pending, highest), min(p.Read, highest)
}

// Advance records that all the rows up to an id were seen, in a snapshot that was taken after Observe.
func (p *Progress) Advance(id int64) { p.Read = max(p.Read, min(id, p.Final)) }
