package stats

import (
	"slices"
	"time"
)

const (
	// TrendSize is how many measurements a Trend keeps.
	TrendSize = 12
	// rateSpan is how many of the latest decide the rate.
	rateSpan = 6
)

// Trend is the recent counts of one transport.
type Trend struct {
	counts []int64
	times  []time.Time
}

// Add notes a measurement.
func (t *Trend) Add(count int64, at time.Time) {
	from := max(0, len(t.counts)+1-TrendSize)
	t.counts, t.times = append(t.counts[from:], count), append(t.times[from:], at)
}

// Rate returns by how many messages a second the count grows, if there are two measurements to tell by.
func (t *Trend) Rate() (perSecond float64, known bool) {
	first, last := max(0, len(t.counts)-rateSpan), len(t.counts)-1
	if last < 1 {
		return 0, false
	}
	return float64(t.counts[last]-t.counts[first]) / t.times[last].Sub(t.times[first]).Seconds(), true
}

// TimeToDrain returns when the count will be 0 at this rate, if ever.
func (t *Trend) TimeToDrain() (_ time.Duration, drains bool) {
	rate, _ := t.Rate()
	if rate >= 0 {
		return 0, false
	}
	return time.Duration(min(float64(t.counts[len(t.counts)-1])/-rate, 1e9)) * time.Second, true
}

// Sparkline draws the counts from 0 to the highest.
func (t *Trend) Sparkline() string {
	bars, line := []rune("▁▂▃▄▅▆▇█"), ""
	for _, n := range t.counts {
		top := max(slices.Max(t.counts), 1)
		line += string(bars[(n*int64(len(bars)-1)+top-1)/top])
	}
	return line
}
