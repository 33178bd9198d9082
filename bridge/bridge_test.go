package bridge

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"msgctl/internal/testenv/golden"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func project(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for path, content := range files {
		must(t, write(filepath.Join(dir, path), []byte(content)))
	}
	return dir
}

// If this fails, the bundle has changed. Decide whether msgctl must refuse the one before, and then raise Protocol.
// Raise Release if the one before was released. Then record the decision by running this test with UPDATE=1.
func TestBundleChangesOnlyWithADecisionAboutItsNumbers(t *testing.T) {
	sum := sha256.New()
	for _, f := range contents() {
		_, _ = fmt.Fprintf(sum, "%s %s", f.path, f.content)
	}
	const record = "testdata/version.txt"
	now := fmt.Sprintf("protocol %d, release %s, files %x\n", Protocol, Release, sum.Sum(nil))
	if golden.Updating() {
		must(t, os.WriteFile(record, []byte(now), 0o644))
	}
	if recorded, _ := os.ReadFile(record); string(recorded) != now {
		t.Errorf("the bundle has changed since %s was written: see the comment on this test", record)
	}
}

func TestBinaryBundleAndChangelogHaveOneVersion(t *testing.T) {
	for _, c := range []struct{ file, text string }{
		{"src/Version.php", fmt.Sprintf("PROTOCOL = %d;", Protocol)},
		{"src/Version.php", "RELEASE = '" + Release + "';"},
		{"../composer.json", `"version": "` + Release + `"`},
		{"../CHANGELOG.md", "# Changelog\n\n## " + Release + "\n"},
	} {
		content, err := os.ReadFile(c.file)
		must(t, err)
		if !strings.Contains(string(content), c.text) {
			t.Errorf("%s lacks %q", c.file, c.text)
		}
	}
}

func TestInstallRemovesOnlyItsOwnFiles(t *testing.T) {
	dir := project(t, map[string]string{
		"config/msgctl/src/Old.php": "// " + mark, "config/msgctl/src/Mine.php": "<?php", "config/msgctl/src/Old.php.orig": mark,
	})
	done, err := Install(dir)
	must(t, err)
	if len(done.Written) != len(contents()) || !slices.Equal(done.Removed, []string{"config/msgctl/src/Old.php"}) {
		t.Fatalf("got %+v", done)
	}
	for _, f := range contents() { // as a checkout on Windows has them
		must(t, write(filepath.Join(dir, f.path), []byte(strings.ReplaceAll(string(f.content), "\n", "\r\n"))))
	}
	done, err = Install(dir)
	if err != nil || len(done.Written)+len(done.Removed) > 0 {
		t.Fatalf("the second time: %+v, %v", done, err)
	}
}

func TestInstallChangesNothingIfAFileOfTheUsersIsInItsWay(t *testing.T) {
	dir := project(t, map[string]string{settingsFile: "mine: true", "config/msgctl/src/Old.php": mark})
	_, err := Install(dir)
	left, _ := os.ReadDir(filepath.Join(dir, "config/msgctl/src"))
	if err == nil || !strings.Contains(err.Error(), settingsFile) || len(left) != 1 {
		t.Fatalf("got %v, and %d files", err, len(left))
	}
}

func TestFindTellsHowTheBundleIsLoaded(t *testing.T) {
	const entry = `Msgctl\MsgctlBundle::class => ['all' => true],`
	for _, c := range []struct {
		files map[string]string
		want  string
	}{
		{nil, ""},
		{map[string]string{settingsFile: ""}, settingsFile},
		{map[string]string{bundlesFile: "<?php\r\nreturn [\r\n    " + entry}, bundlesFile},
		{map[string]string{bundlesFile: "<?php\nreturn [\n    // " + entry}, ""},
	} {
		if got := Find(project(t, c.files)); got != c.want {
			t.Errorf("%v: got %q", c.files, got)
		}
	}
}
