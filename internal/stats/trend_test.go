package stats

import (
	"fmt"
	"testing"
	"time"
)

func TestTrendTellsTheRateAndTheTimeToDrain(t *testing.T) {
	for want, counts := range map[string][]int64{
		"0 false 0s false █":            {5},
		"-50 true 8s true █▇▆▅":         {700, 600, 500, 400},
		"0.5 true 0s false ▁█":          {0, 1},
		"-10 true 0s true ▁▁▁▁▁▁█▇▆▄▃▁": {9, 9, 0, 0, 0, 0, 0, 0, 100, 80, 60, 40, 20, 0},
	} {
		var trend Trend
		for i, n := range counts {
			trend.Add(n, time.Unix(int64(2*i), 0))
		}
		rate, known := trend.Rate()
		left, drains := trend.TimeToDrain()
		if got := fmt.Sprint(rate, known, left, drains, " ", trend.Sparkline()); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
