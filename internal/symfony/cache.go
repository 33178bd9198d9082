package symfony

import (
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// spareCache keeps PHP from leaving a file in var/ that the application's own user could not replace. If
// msgctl runs as root, PHP runs as the owner of the cache. If the application's user is not known, or
// msgctl cannot switch to that user, PHP reads a warm cache that it cannot write to. In any other case it gets a
// temporary cache, which tidy removes.
func spareCache(cmd *exec.Cmd, env string) (tidy func(), err error) {
	tidy = func() {}
	temporary := []string{"APP_CACHE_DIR", "APP_BUILD_DIR", "APP_SHARE_DIR", "APP_LOG_DIR"}
	for i, dir := range []string{"var/cache/" + env, "var/cache", "var", "."} {
		info, err := os.Stat(filepath.Join(cmd.Dir, dir))
		if err != nil {
			continue
		}
		owner := info.Sys().(*syscall.Stat_t)
		// Others may write here, so the owner need not be the one who runs the application.
		shared := i > 0 && info.Mode().Perm()&0o022 != 0
		// In debug mode, Symfony would have to write once a setting has changed.
		containers, _ := fs.Glob(os.DirFS(filepath.Join(cmd.Dir, dir)), "*Container.php")
		isWarm := i == 0 && len(containers) == 1 && !strings.HasSuffix(containers[0], "DebugContainer.php")
		isReadOnly := unix.Access(filepath.Join(cmd.Dir, dir), unix.W_OK) != nil || info.Mode().Perm()&0o200 == 0
		switch {
		case isReadOnly && isWarm:
			temporary = []string{"APP_LOG_DIR"}
		case isReadOnly:
		case !shared && int(owner.Uid) == os.Geteuid():
			return tidy, nil
		case !shared && os.Geteuid() == 0:
			cmd.SysProcAttr.Credential = credentialOf(owner)
			return tidy, nil
		}
		break
	}
	own, err := os.MkdirTemp("", "msgctl-cache-")
	for _, name := range temporary {
		cmd.Env = append(cmd.Env, name+"="+own)
	}
	return func() { _ = os.RemoveAll(own) }, err
}

func credentialOf(owner *syscall.Stat_t) *syscall.Credential {
	c := &syscall.Credential{Uid: owner.Uid, Gid: owner.Gid}
	if account, err := user.LookupId(strconv.Itoa(int(owner.Uid))); err == nil { // a container's user often has no account
		groups, _ := account.GroupIds()
		for _, group := range groups {
			id, _ := strconv.ParseUint(group, 10, 32)
			c.Groups = append(c.Groups, uint32(id))
		}
	}
	return c
}
