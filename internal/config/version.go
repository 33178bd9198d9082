package config

import (
	"fmt"
	"regexp"
	"strconv"
)

// Version is a Symfony version. The zero value is an unknown one.
type Version struct{ Major, Minor int }

var versionText = regexp.MustCompile(`^v?(\d{1,2})\.(\d{1,2})(?:[.-].*)?$`)

// ParseVersion reads a version such as 6.4 or v7.4.1.
func ParseVersion(text string) (Version, error) {
	var v Version
	if m := versionText.FindStringSubmatch(text); m != nil {
		v.Major, _ = strconv.Atoi(m[1])
		v.Minor, _ = strconv.Atoi(m[2])
	}
	if !v.AtLeast(5, 4) {
		return Version{}, fmt.Errorf("%q is not a Symfony version from 5.4 on: write it as in '6.4'", text)
	}
	return v, nil
}

// Known reports whether there is a version.
func (v Version) Known() bool { return v != Version{} }

// AtLeast reports whether the version is known to be major.minor or later.
func (v Version) AtLeast(major, minor int) bool {
	return v.Major > major || v.Major == major && v.Minor >= minor
}

func (v Version) String() string { return fmt.Sprintf("%d.%d", v.Major, v.Minor) }
