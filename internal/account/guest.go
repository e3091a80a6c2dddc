package account

import (
	"bytes"
	"fmt"
	"os/user"
	"strconv"
	"strings"

	database "github.com/moby/sys/user"
)

// The files that say who the users of a sandbox are.
const (
	UsersFile   = "/etc/passwd"
	GroupsFile  = "/etc/group"
	ShadowFile  = "/etc/shadow"
	SudoersFile = "/etc/sudoers"
)

// MaxDatabase is how many bytes of each are read.
const MaxDatabase = 1 << 20

// Find returns the account that wanted names, as for Choose, given the contents of a sandbox's UsersFile and GroupsFile. A
// user who is in neither is looked for on the host, which may have other sources.
func Find(wanted string, users, groups []byte) (Account, error) {
	name, group, hasGroup := strings.Cut(wanted, ":")
	if name == "" || hasGroup && group == "" {
		return Account{}, refusal(wanted, errNoUser)
	}
	entries, _ := database.ParsePasswdFilter(bytes.NewReader(users), func(u database.User) bool { // a bad file lists nobody
		return u.Name == name || strconv.Itoa(u.Uid) == name
	})
	if len(entries) > 0 {
		found, err := database.GetExecUser(wanted, nil, bytes.NewReader(users), bytes.NewReader(groups))
		if err == nil {
			ids := &user.User{Uid: strconv.Itoa(found.Uid), Gid: strconv.Itoa(found.Gid), Username: entries[0].Name, HomeDir: found.Home}
			var all []string
			if !hasGroup {
				for _, gid := range append(found.Sgids, found.Gid) {
					all = append(all, strconv.Itoa(gid))
				}
			}
			a, err := withIDs(ids, ids.Gid, all)
			return a, refusal(wanted, err)
		}
	}
	a, err := lookUp(wanted)
	return a, refusal(wanted, err)
}

// Shadow returns a ShadowFile for the contents of a UsersFile. No account in it has a password, or has expired.
func Shadow(users []byte) (shadow []byte) {
	for line := range bytes.Lines(users) {
		if name, _, valid := bytes.Cut(line, []byte(":")); valid {
			shadow = fmt.Appendf(shadow, "%s:*:::::::\n", name)
		}
	}
	return shadow
}

// Sudoers returns a SudoersFile that lets root and one other user do anything, with no password.
func Sudoers(uid uint32) []byte {
	return fmt.Appendf(nil, "Defaults secure_path=\"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\"\n"+
		"Defaults !env_reset\nroot, #%d ALL=(ALL:ALL) NOPASSWD: ALL\n", uid)
}
