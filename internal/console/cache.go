package console

import (
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// spareCache sees that PHP leaves no file in var/ which the application's own user could not replace.
// Root runs it as the owner. Where that user cannot be told or cannot be become, it gets a cache of its own.
func spareCache(cmd *exec.Cmd, env string) (tidy func(), err error) {
	tidy = func() {}
	for i, dir := range []string{"var/cache/" + env, "var/cache", "var", "."} {
		info, err := os.Stat(filepath.Join(cmd.Dir, dir))
		if err != nil {
			continue
		}
		owner := info.Sys().(*syscall.Stat_t)
		// Others may write here, so the owner need not be the one who runs the application.
		shared := i > 0 && info.Mode().Perm()&0o022 != 0
		switch {
		case !shared && int(owner.Uid) == os.Geteuid():
			return tidy, nil
		case !shared && os.Geteuid() == 0:
			cmd.SysProcAttr.Credential = credentialOf(owner)
			return tidy, nil
		}
		break
	}
	own, err := os.MkdirTemp("", "msgctl-cache-")
	for _, name := range []string{"APP_CACHE_DIR", "APP_BUILD_DIR", "APP_SHARE_DIR", "APP_LOG_DIR"} {
		cmd.Env = append(cmd.Env, name+"="+own)
	}
	return func() { _ = os.RemoveAll(own) }, err
}

func credentialOf(owner *syscall.Stat_t) *syscall.Credential {
	c := &syscall.Credential{Uid: owner.Uid, Gid: owner.Gid}
	if account, err := user.LookupId(strconv.Itoa(int(owner.Uid))); err == nil { // a container's user often has none
		groups, _ := account.GroupIds()
		for _, group := range groups {
			id, _ := strconv.ParseUint(group, 10, 32)
			c.Groups = append(c.Groups, uint32(id))
		}
	}
	return c
}
