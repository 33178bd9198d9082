package config

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestEverySpellingOfATimeMeansThatTime(t *testing.T) {
	random, local := rand.New(rand.NewPCG(1, 2)), time.FixedZone("", -5*3600)
	for range 500 {
		want := time.Unix(random.Int64N(4e9), 1000*random.Int64N(1e6)).In(time.FixedZone("", (random.IntN(49)-24)*1800))
		for _, layout := range []string{time.RFC3339Nano, "2006-01-02 15:04:05.000000-07:00", "2006-01-02T15:04:05.999999-0700", "2006-01-02 15:04:05,000000 -0700"} {
			got, ok := ParseTime(want.Format(layout), local)
			equal(t, want.Format(layout), ok && got.Equal(want), true)
		}
		got, ok := ParseTime(want.In(local).Format(" 2006-01-02 15:04:05.999999\r"), local)
		equal(t, "without a zone", ok && got.Equal(want), true)
	}
}

func TestHourMayHaveOneDigit(t *testing.T) {
	for _, text := range []string{"2030-01-03 8:05", "2030-01-03T8:05:00Z", "2030-01-03 9:05 +01:00"} {
		got, _ := ParseTime(text, time.UTC)
		equal(t, text, got.UTC().Format(time.DateTime), "2030-01-03 08:05:00")
	}
}

func TestAmbiguousOrImpossibleTimeIsRefused(t *testing.T) {
	for _, text := range []string{"", "01/02/2030", "2030-02-30", "2030-01-31 25:00", "2030-01-31 08:00 CET", "1896163200"} {
		_, ok := ParseTime(text, time.UTC)
		equal(t, text, ok, false)
	}
}
