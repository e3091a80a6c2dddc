package bvisor

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/actors"
	"github.com/bvisor/bvisor/internal/environ"
	"github.com/bvisor/bvisor/vfs"
	"github.com/bvisor/bvisor/vfs/host"
)

// toolchainEntries returns the caller's variables that locate toolchains, and that the Config does not decide.
func (c *Config) toolchainEntries() (safe []string, withheld []actors.Warning) {
	if c.InheritEnv || c.Root != "" {
		return nil, nil
	}
	for _, entry := range c.Environ {
		name, value, valid := strings.Cut(entry, "=")
		switch {
		case !valid || !environ.Toolchain(name):
		case slices.ContainsFunc(c.Env, func(set string) bool { return strings.HasPrefix(set, name+"=") }):
		case environ.MayHoldCredentials(value):
			message := fmt.Sprintf("the variable %s is not passed on, since it may hold credentials; set it for the sandbox if guests may see it", name)
			withheld = append(withheld, actors.Warning{Message: message, Absent: true})
		default:
			safe = append(safe, entry)
		}
	}
	return safe, withheld
}

// dropUnusable removes those of the entries that lead only to places which guests cannot use. With
// such a variable a tool fails, where without it the tool would use its default.
func (s *Sandbox) dropUnusable(entries []string, otherUser bool) {
	if len(entries) > 0 {
		_ = s.tree.Files(func(files vfs.Files) error { // if the sandbox has ended, its first use says so
			s.dropUnusableIn(files, entries, otherUser)
			return nil
		})
	}
}

func (s *Sandbox) dropUnusableIn(files vfs.Files, entries []string, otherUser bool) {
	usable := func(path string) bool {
		if otherUser && s.home != "/" && host.Within(path, s.home) && !host.Within(path, s.dir) {
			return false // they have a home of their own, and could not write to the caller's caches
		}
		if n, errno := files.Lookup(vfs.Path{Name: path, Follow: true}); errno != 0 || files.Access(n, unix.R_OK) != 0 {
			_, err := os.Stat(path)
			return err != nil // it is missing on the host too, and a tool may make it
		}
		return true
	}
	s.env = slices.DeleteFunc(s.env, func(entry string) bool {
		name, value, _ := strings.Cut(entry, "=")
		paths := environ.Paths(value)
		if !slices.Contains(entries, entry) || len(paths) <= strings.Count(value, ":") || slices.ContainsFunc(paths, usable) {
			return false
		}
		log := s.tree.Log()
		log.Info().Str("sandbox", s.ID()).Str("variable", name).Msg("not passed on, since guests cannot use its paths")
		return true
	})
}
