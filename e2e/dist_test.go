//go:build soak

package e2e

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"msgctl/bridge"
	"msgctl/internal/testenv"
)

// unpackImage leaves the files of this machine's image in "root", and prints the architectures that the archive has.
const unpackImage = `mkdir image root; tar -xf "$1" -C image; blob() { cat "image/blobs/sha256/${1#sha256:}"; }
	blob "$(jq -r '.manifests[0].digest' image/index.json)" > platforms
	jq -r '.manifests[].platform.architecture' platforms
	blob "$(blob "$(jq -r ".manifests[] | select(.platform.architecture == \"$2\").digest" platforms)" | jq -r '.layers[0].digest')" | tar -xzC root`

func TestEachPartOfAReleaseDoesItsJob(t *testing.T) {
	dist, builder := t.TempDir(), emptyProject(t)
	builder.env = append(os.Environ(), "DIST="+dist, "TARGETS=linux-amd64 linux-arm64")
	script, _ := filepath.Abs("../scripts/dist.sh")
	build := builder.launch("", script)
	<-build.exited
	build.wait(0)

	t.Run("the package and the bundle's archive", func(t *testing.T) {
		p := emptyProject(t).on(testenv.Symfony)
		p.copyShop()
		p.exec(strings.Join(p.lines("schema.sql"), "\n"))
		archive := dist + "/msgctl-bundle-" + bridge.Release + ".tar.gz"
		equal(t, "the archive has Go code", strings.Contains(p.launch("", "tar", "-tf", archive).wait(0).all(), ".go\n"), false)
		p.launch("", "sh", "-ec", `mkdir archives; cp "$0" archives`, archive).wait(0)
		p.requireBundleFrom("artifact", "archives", bridge.Release)
		p.launch("", "dpkg-deb", "-x", dist+"/msgctl_"+bridge.Release+"_"+runtime.GOARCH+".deb", "root").wait(0)
		installed := func(args ...string) string { return p.launch("", p.dir+"/root/usr/bin/msgctl", args...).wait(0).all() }
		contains(t, installed("version"), "msgctl "+bridge.Release+" (commit ")
		installed("setup-transports")
		p.console("app:order", "ann@example.com", "4200")
		contains(t, installed("consume", "--all", "--until-empty"), "handled=4 ")
	})

	t.Run("the image", func(t *testing.T) {
		p := emptyProject(t)
		unpacked := p.launch("", "sh", "-ec", unpackImage, "sh", dist+"/msgctl-image-"+bridge.Release+".tar", runtime.GOARCH).wait(0)
		equal(t, "architectures", unpacked.all(), "amd64\narm64\n")
		contains(t, p.lines("root/etc/ssl/certs/ca-certificates.crt")[0], "BEGIN CERTIFICATE")
		p.write("root/msgctl.yaml", `transports:
  events: {dsn: 'doctrine://default?queue_name=events', relay_to: orders}
  orders: doctrine://default?queue_name=orders`)
		jail := []string{"unshare", "--map-root-user", "chroot", "root", "/usr/bin/msgctl"}
		if os.Getuid() == 0 {
			jail = []string{"chroot", "--userspec=65534:65534", "root", "/usr/bin/msgctl"}
		}
		p.launch("", jail[0], append(jail[1:], "setup-transports")...).wait(0)
		p.seed("events", 1, 3)
		p.launch("", jail[0], append(jail[1:], "consume", "events", "--until-empty")...).wait(0)
		equal(t, "rows", p.queues(), "orders=3")
	})
}
