// Package bridge holds the PHP files that let msgctl run an application's own
// handlers, and writes them into the application.
package bridge

import (
	"bytes"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
)

// Protocol is the version of what msgctl and these files say to each other. It
// is private to the two, and equals Bridge::PROTOCOL.
const Protocol = 3

// Variable tells the bridge that msgctl has started it.
const Variable = "MSGCTL_BRIDGE=1"

// mark is in every file, and tells them from the application's own.
const mark = "Written by msgctl setup-bridge"

//go:embed files
var files embed.FS

// Install writes the files under the config directory of a project, and returns
// the paths, relative to the project, of those that it had to change.
func Install(projectDir string) (changed []string, err error) {
	contents := map[string][]byte{}
	// In this order the YAML file, which loads the others, comes last.
	err = fs.WalkDir(files, "files", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		path := "config" + strings.TrimPrefix(name, "files")
		contents[path], _ = files.ReadFile(name)
		old, err := os.ReadFile(filepath.Join(projectDir, path))
		switch {
		case err == nil && !bytes.Contains(old, []byte(mark)):
			return fmt.Errorf("%s exists, and msgctl did not write it: move it away", path)
		case !bytes.Equal(old, contents[path]):
			changed = append(changed, path)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for i, path := range changed {
		if err := write(filepath.Join(projectDir, path), contents[path]); err != nil {
			return changed[:i], fmt.Errorf("%w: run setup-bridge as a user who may write to the application", err)
		}
	}
	return changed, nil
}

// write replaces a file in one step, since a running application may be loading it.
func write(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return renameio.WriteFile(path, content, 0o666)
}
