package config

import (
	"regexp"
	"strings"
	"time"
)

// isoTime is ISO 8601 as SQL tools, PHP and people write it: a date, then perhaps a time, then perhaps a zone.
var isoTime = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)(?:[T ]+(\d?\d:\d\d)(:\d\d(?:[.,]\d+)?)? *(Z|UTC|[+-]\d\d(?::?\d\d)?)?)?$`)

// ParseTime reads a date or a time. One that names no zone is in the given zone.
func ParseTime(text string, zone *time.Location) (time.Time, bool) {
	m := isoTime.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text)))
	if m == nil {
		return time.Time{}, false
	}
	layout, offset := "2006-01-02", strings.NewReplacer(":", "", "UTC", "+00", "Z", "+00").Replace(m[4])
	if m[2] != "" {
		layout += " 15:04"
	}
	if m[3] != "" {
		layout += ":05"
	}
	layout += "-0700"[:len(offset)]
	t, err := time.ParseInLocation(layout, strings.TrimSpace(m[1]+" "+m[2])+m[3]+offset, zone)
	return t, err == nil
}
