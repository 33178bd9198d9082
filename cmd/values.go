package cmd

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"

	"msgctl/internal/browse"
	"msgctl/internal/config"
	"msgctl/internal/consume"
)

// anyValue is a flag value that accepts any text. It is empty until the flag is given, and then holds "=" and the text.
type anyValue string

func (v *anyValue) Set(text string) error { *v = anyValue("=" + text); return nil }
func (v *anyValue) String() string        { return string(*v) }
func (v *anyValue) Type() string          { return "" }

// joinOptionalValues rewrites "--keepalive 10" as "--keepalive=10". Symfony takes
// both, and pflag would read the number as a transport or an id.
func joinOptionalValues(args []string) []string {
	joined := []string{}
	for _, arg := range args {
		last := len(joined) - 1
		_, err := config.ParseDuration(arg)
		if err == nil && last >= 0 && (slices.Contains([]string{"--keepalive", "--no-reset", "--watch", "--wait"}, joined[last])) {
			joined[last] += "=" + arg
		} else {
			joined = append(joined, arg)
		}
	}
	return joined
}

// secondsValue takes Symfony's number of seconds, or a duration such as 90s or 5m.
type secondsValue time.Duration

func (v *secondsValue) Set(text string) error {
	d, err := config.ParseDuration(text)
	*v = secondsValue(d)
	return err
}

func (v *secondsValue) String() string {
	if *v == 0 {
		return "0"
	}
	return time.Duration(*v).String()
}

func (v *secondsValue) Type() string { return "seconds" }

// optionalSeconds is a secondsValue that is nil until it is given.
type optionalSeconds struct{ value **time.Duration }

func (v optionalSeconds) Set(text string) error {
	*v.value = new(time.Duration)
	return (*secondsValue)(*v.value).Set(text)
}

func (v optionalSeconds) String() string {
	return (*secondsValue)(cmp.Or(*v.value, new(time.Duration))).String()
}

func (v optionalSeconds) Type() string { return "seconds" }

// fieldsValue collects FIELD=VALUE.
type fieldsValue []browse.Field

func (v *fieldsValue) Set(text string) error {
	path, value, found := strings.Cut(text, "=")
	if !found || slices.Contains(strings.Split(path, "."), "") {
		return errors.New("write it as FIELD=VALUE, such as orderId=4711 or customer.email=a@example.com")
	} else if slices.ContainsFunc(*v, func(f browse.Field) bool { return f.Path == path }) {
		return fmt.Errorf("a field has only one value: give %s once", path)
	}
	*v = append(*v, browse.Field{Path: path, Value: value})
	return nil
}

func (v *fieldsValue) String() string { return "" }
func (v *fieldsValue) Type() string   { return "FIELD=VALUE" }

// refuseEmpty keeps an unset shell variable from selecting the messages whose field is null.
func (v fieldsValue) refuseEmpty() error {
	if i := slices.IndexFunc(v, func(f browse.Field) bool { return f.Value == "" }); i >= 0 {
		return fmt.Errorf("the value of %s is empty: give it one", v[i].Path)
	}
	return nil
}

// countValue is a whole number from 1 to max.
type countValue struct {
	n   *int
	max int
}

func count(n *int) countValue { return countValue{n, math.MaxInt32} }

func (v countValue) Set(text string) error {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > v.max {
		return fmt.Errorf("give a whole number from 1 to %d", v.max)
	}
	*v.n = n
	return nil
}

func (v countValue) String() string { return strconv.Itoa(*v.n) }
func (v countValue) Type() string   { return "int" }

// rangeValue is N, or MIN..MAX.
type rangeValue consume.Range

const maxConcurrency = 10_000

func (v *rangeValue) Set(text string) error {
	low, high, isRange := strings.Cut(text, "..")
	if !isRange {
		high = low
	}
	if errors.Join(countValue{&v.Min, maxConcurrency}.Set(low), countValue{&v.Max, maxConcurrency}.Set(high)) != nil || v.Min > v.Max {
		return fmt.Errorf("give a whole number from 1 to %d, or a range such as 2..16", maxConcurrency)
	}
	return nil
}

func (v *rangeValue) String() string {
	if v.Min == v.Max {
		return strconv.Itoa(v.Min)
	}
	return fmt.Sprintf("%d..%d", v.Min, v.Max)
}

func (v *rangeValue) Type() string { return "N|MIN..MAX" }

// bytesValue takes Symfony's form of a size, such as 128M.
type bytesValue int64

func (v *bytesValue) Set(text string) error {
	n, err := units.RAMInBytes(text)
	if err != nil || n < 1 || n >= 1<<62 {
		return errors.New("give a size such as 128M")
	}
	*v = bytesValue(n)
	return nil
}

func (v *bytesValue) String() string { return strconv.FormatInt(int64(*v), 10) }
func (v *bytesValue) Type() string   { return "size" }

// choiceValue is one of some words.
type choiceValue struct {
	value *string
	words []string
}

const (
	textFormat = "txt"
	jsonFormat = "json"
)

func choice(value *string, words ...string) choiceValue { return choiceValue{value, words} }

// formatOf declares how results are printed: as text by default, as JSON, or in more formats.
func formatOf(value *string, more ...string) choiceValue {
	*value = textFormat
	return choice(value, append([]string{textFormat, jsonFormat}, more...)...)
}

func (v choiceValue) Set(text string) error {
	if text == "text" && v.words[0] == textFormat { // Symfony's older name for it
		text = textFormat
	}
	if !slices.Contains(v.words, text) {
		return fmt.Errorf("give one of %s", strings.Join(v.words, ", "))
	}
	*v.value = text
	return nil
}

func (v choiceValue) choices() []string { return v.words }
func (v choiceValue) String() string    { return *v.value }
func (v choiceValue) Type() string      { return strings.Join(v.words, "|") }

// timeValue takes the common forms of PHP's date syntax. A time without a zone is UTC, as in listings.
type timeValue time.Time

var relativeTime = regexp.MustCompile(`^([+-]?\d{1,6}) *(sec|second|min|minute|hour|day|week|month|year)s?( ago)?$`)

func (v *timeValue) Set(text string) error {
	t, ok := parseTime(strings.TrimSpace(text), time.Now().UTC())
	if !ok {
		return errors.New(`give a time such as "2026-05-01 08:00" (UTC), "2026-05-01T08:00:00+02:00" or "-1 hour"`)
	}
	*v = timeValue(t)
	return nil
}

func (v *timeValue) String() string { return formatTime(time.Time(*v)) }
func (v *timeValue) Type() string   { return "time" }

func parseTime(text string, now time.Time) (time.Time, bool) {
	if t, ok := config.ParseTime(text, time.UTC); ok {
		return t, !t.IsZero()
	}
	if ago, err := config.ParseDuration(text); err == nil && strings.Trim(text, "0123456789.") != "" {
		return now.Add(-ago), true
	}
	const day = 24 * time.Hour
	text = strings.ToLower(text)
	if t, ok := map[string]time.Time{"now": now, "today": now.Truncate(day), "yesterday": now.Truncate(day).Add(-day)}[text]; ok {
		return t, true
	}
	m := relativeTime.FindStringSubmatch(text)
	if m == nil {
		return time.Time{}, false
	}
	n, _ := strconv.Atoi(m[1])
	if m[3] != "" {
		n = -n
	}
	if unit, ok := map[string]time.Duration{"sec": time.Second, "min": time.Minute, "hou": time.Hour}[m[2][:3]]; ok {
		return now.Add(time.Duration(n) * unit), true
	}
	step := map[string][3]int{"day": {0, 0, 1}, "week": {0, 0, 7}, "month": {0, 1, 0}, "year": {1, 0, 0}}[m[2]]
	return now.AddDate(n*step[0], n*step[1], n*step[2]), true
}
