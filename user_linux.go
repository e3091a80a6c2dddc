package bvisor

import (
	"os/user"
	"strconv"

	"github.com/bvisor/bvisor/internal/account"
	"github.com/bvisor/bvisor/threads/cred"
)

func (c *Config) homes() []string { return account.Homes(lookUpVariable(c.Environ, "HOME")) }
func (c *Config) home() string    { return account.Home(lookUpVariable(c.Environ, "HOME")) }

// identity is who the guests of a sandbox, or of one command, start as. account is set only if that is not the default,
// or the root is not the host's.
type identity struct {
	cred    *cred.Cred
	account *user.User
}

func identityOf(a account.Account) identity {
	return identity{&cred.Cred{UID: a.UID, GID: a.GID, Groups: a.Groups, Foreign: a.User != nil}, a.User}
}

// chooseIdentity also returns who the guests are to the kernel.
func (c *Config) chooseIdentity() (id identity, real *cred.Cred, err error) {
	var a account.Account
	var isCaller bool
	if c.Root == "" {
		a, err = account.Choose(c.User)
	} else if a, isCaller, err = account.ChooseIn(c.Root, c.User); isCaller {
		id = identity{identityOf(account.Caller()).cred, a.User}
		return id, id.cred, nil
	}
	if id = identityOf(a); id.account != nil && account.MaySwitch() != nil {
		return id, identityOf(account.Caller()).cred, err
	}
	return id, id.cred, err
}

// commandIdentity finds a command's user among those that the sandbox has now. For the sandbox's own it returns the zero identity.
func (s *Sandbox) commandIdentity(wanted string) (identity, error) {
	if wanted == "" {
		return identity{}, nil
	}
	read := func(name string) []byte {
		content, _ := s.ReadFileWith(name, ReadOptions{MaxSize: account.MaxDatabase}) // without it, the host's is used
		return content
	}
	a, err := account.Find(wanted, read(account.UsersFile), read(account.GroupsFile))
	if own := s.tree.User(); err != nil || a.UID == own.UID && a.GID == own.GID {
		return identity{}, err
	}
	return identityOf(a), nil
}

// environment returns the variables that describe the user, who takes the place of another.
func (id identity) environment(replaced *cred.Cred) []string {
	a := id.account
	if a == nil {
		return nil
	}
	env := []string{"HOME=" + a.HomeDir, "USER=" + a.Username, "LOGNAME=" + a.Username}
	if id.cred.UID == 0 && replaced.UID != 0 { // as under sudo, which is how git knows to trust that user's repositories
		env = append(env, "SUDO_UID="+strconv.Itoa(int(replaced.UID)), "SUDO_GID="+strconv.Itoa(int(replaced.GID)))
	}
	return env
}
