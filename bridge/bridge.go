// Package bridge holds the Symfony bundle that lets msgctl run an application's own
// handlers, and writes it into an application that does not get it from Composer.
package bridge

import (
	"bytes"
	"embed"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// These equal the constants of src/Version.php, which says when each rises.
const (
	Protocol = 4
	// Release is the version of msgctl, and of its bundle.
	Release = "0.3.0"
)

// Variable is set for a PHP process that msgctl talks to.
const Variable = "MSGCTL_BRIDGE"

// Update is the step that gives an application the bundle of this msgctl.
const Update = "run msgctl setup-bridge, or composer update msgctl/bundle if the bundle came from Composer"

const (
	// directory has the bundle and its loader, and settingsFile imports that.
	directory    = "config/msgctl"
	settingsFile = "config/packages/msgctl_bridge.yaml"
	bundlesFile  = "config/bundles.php"
	// mark is in every file, and tells them from the application's own.
	mark = "Written by msgctl setup-bridge"
)

//go:embed src loader
var files embed.FS

var registration = regexp.MustCompile(`(?m)^[^/#\n]*\bMsgctlBundle\b`)

// Find returns the file that loads the bundle into a project, or "" if none does.
func Find(projectDir string) string {
	if bundles, _ := os.ReadFile(filepath.Join(projectDir, bundlesFile)); registration.Match(bundles) {
		return bundlesFile
	}
	if _, err := os.Stat(filepath.Join(projectDir, settingsFile)); err == nil {
		return settingsFile
	}
	return ""
}

// file is one that Install writes. Its path is relative to the project.
type file struct {
	path    string
	content []byte
}

// contents returns the files in an order in which each comes after those that it loads.
func contents() (all []file) {
	add := func(name, path string) {
		content, _ := files.ReadFile(name)
		marked := "<?php\n\n// " + mark + ", which overwrites any change.\n"
		all = append(all, file{path, bytes.Replace(content, []byte("<?php\n"), []byte(marked), 1)})
	}
	_ = fs.WalkDir(files, "src", func(name string, entry fs.DirEntry, _ error) error {
		if strings.HasSuffix(name, ".php") {
			add(name, directory+"/"+name)
		}
		return nil
	})
	add("loader/classes.php", directory+"/classes.php")
	add("loader/bridge.php", directory+"/bridge.php")
	add("loader/msgctl_bridge.yaml", settingsFile)
	return all
}
