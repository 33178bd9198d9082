package bridge

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/google/renameio/v2"
)

// Changes is what Install has done. The paths are relative to the project.
type Changes struct {
	Written, Removed []string
	// Outdated has the directories of the containers that were compiled with another bridge. Symfony compiles those again.
	Outdated []string
}

// Install writes the bundle under the config directory of a project, and removes what another release has written there.
// It changes nothing if a file of the user's is in the way.
func Install(projectDir string) (done Changes, err error) {
	project := os.DirFS(projectDir)
	wanted := contents()
	due, err := findChanged(project, wanted)
	if err != nil {
		return done, err
	}
	defer func() {
		if err != nil {
			err = fmt.Errorf("%w: run setup-bridge as a user who may write to the application", err)
		}
	}()
	for _, f := range due {
		if err := write(filepath.Join(projectDir, f.path), f.content); err != nil {
			return done, err
		}
		done.Written = append(done.Written, f.path)
	}
	for _, path := range findOutdatedContainers(project) {
		if err := os.Remove(filepath.Join(projectDir, path)); err != nil {
			return done, err
		}
		done.Outdated = append(done.Outdated, filepath.Dir(path))
	}
	for _, path := range findLeftOver(project, wanted) {
		if err := os.Remove(filepath.Join(projectDir, path)); err != nil {
			return done, err
		}
		_ = os.Remove(filepath.Join(projectDir, filepath.Dir(path))) // if it is empty now
		done.Removed = append(done.Removed, path)
	}
	return done, nil
}

func findChanged(project fs.FS, wanted []file) (due []file, err error) {
	for _, f := range wanted {
		old, err := fs.ReadFile(project, f.path)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			due = append(due, f)
		case err != nil:
			return nil, fmt.Errorf("%w: move it away, or run setup-bridge as a user who may read it", err)
		case !bytes.Contains(old, []byte(mark)):
			return nil, fmt.Errorf("%s exists, and msgctl did not write it: move it away", f.path)
		case !bytes.Equal(bytes.ReplaceAll(old, []byte("\r\n"), []byte("\n")), f.content):
			due = append(due, f)
		}
	}
	return due, nil
}

// findLeftOver returns the PHP files that carry the mark, and are no longer part of the bundle.
func findLeftOver(project fs.FS, wanted []file) (paths []string) {
	_ = fs.WalkDir(project, directory+"/src", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".php" || slices.ContainsFunc(wanted, func(f file) bool { return f.path == path }) {
			return nil
		}
		if content, _ := fs.ReadFile(project, path); bytes.Contains(content, []byte(mark)) {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

var compiledClass = regexp.MustCompile(`/(Container\w+/\w+Container\.php)`)

// findOutdatedContainers returns the entry file of each container that needs the classes of another bridge. Outside debug mode
// Symfony would go on using such a container, and even cache:clear would fail in it.
func findOutdatedContainers(project fs.FS) (paths []string) {
	entries, _ := fs.Glob(project, "var/cache/*/*Container.php")
	for _, path := range entries {
		entry, _ := fs.ReadFile(project, path)
		named := compiledClass.FindSubmatch(entry)
		if named == nil {
			continue
		}
		class, _ := fs.ReadFile(project, filepath.Join(filepath.Dir(path), string(named[1])))
		current := bytes.Contains(class, fmt.Appendf(nil, "'msgctl.release' => '%s',", Release))
		if bytes.Contains(class, []byte("'msgctl.")) && !current {
			paths = append(paths, path)
		}
	}
	return paths
}

// write replaces a file in one step, since a running application may be loading it.
func write(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return renameio.WriteFile(path, content, 0o666)
}
