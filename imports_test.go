package bvisor_test

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/bvisor/bvisor"

// tiers is the direction of imports, as docs/architecture.md draws it. A package reaches only those
// of later tiers, also by way of internal/.
var tiers = [][]string{
	{"/cmd/bvisor"}, {"/chaos"}, {""}, {"/actors"}, {"/syscalls"}, {"/procfs", "/vfs/portable", "/vfs/kernel"},
	{"/threads", "/vfs/portable/overlay", "/vfs/locks"}, {"/vfs/portable/store", "/vfs/portable/inotify", "/vfs/kernel/store"},
	{"/vfs", "/vfs/kernel/plan"},
	{"/internal/changes", "/vfs/fdtable"}, {"/vfs/view"}, {"/vfs/host"}, {"/threads/acl"}, {"/threads/cred", "/notif"},
}

type listedPackage struct {
	ImportPath                               string
	Imports, TestImports, XTestImports, Deps []string
}

// listPackages returns the module's packages, by their path within it.
func listPackages(t *testing.T) map[string]listedPackage {
	list := exec.Command("go", "list", "-json=ImportPath,Imports,TestImports,XTestImports,Deps", "./...")
	list.Env, list.Stderr = append(os.Environ(), "GOOS=linux"), t.Output()
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	packages := map[string]listedPackage{}
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p listedPackage
		if err := decoder.Decode(&p); err != nil {
			t.Fatal(err)
		}
		packages[strings.TrimPrefix(p.ImportPath, module)] = p
	}
	return packages
}

func TestImports(t *testing.T) {
	packages := listPackages(t)
	refuse := func(name string, imports []string, prefix, why string) {
		for _, path := range imports {
			if path == prefix || strings.HasPrefix(path, prefix+"/") {
				t.Errorf("%s depends on %s, but %s", module+name, path, why)
			}
		}
	}
	deps := func(name string) []string {
		p, found := packages[name]
		if !found {
			t.Errorf("there is no package %s", module+name)
		}
		return p.Deps
	}

	for i, tier := range tiers {
		for _, name := range tier {
			reached := deps(name)
			for _, above := range slices.Concat(tiers[:i+1]...) {
				if slices.Contains(reached, module+above) {
					t.Errorf("%s depends on %s, against the direction of imports", module+name, module+above)
				}
			}
			refuse(name, reached, module+"/e2e", "that is for tests")
		}
	}
	for name, p := range packages {
		for _, engine := range []string{"/vfs/portable", "/vfs/kernel"} {
			if name != "/actors" && name != "/syscalls" && !strings.HasPrefix(name, engine) {
				refuse(name, p.Imports, module+engine, "only the VFS actor and its handlers may know the engine")
			}
		}
		if name != "/actors" {
			refuse(name, slices.Concat(p.Imports, p.TestImports, p.XTestImports), "github.com/asynkron/protoactor-go", "only actors may")
		}
	}
	refuse("/internal/init/proc", deps("/internal/init/proc"), "os", "it must take a process over before os is initialised")
	refuse("/internal/init/spawn", deps("/internal/init/spawn"), "os", "the command uses it before os is initialised")
}

// Go orders initialisation by import path as well as by imports, so moving a package can change it.
func TestInitTakesOverBeforeOS(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has an init")
	}
	self := exec.Command(os.Args[0], "-test.run=^$")
	self.Env = append(os.Environ(), "GODEBUG=inittrace=1")
	trace, err := self.CombinedOutput()
	if err != nil {
		t.Fatal(err)
	}
	before, _, found := strings.Cut(string(trace), "init "+module+"/internal/init/proc @")
	if !found || strings.Contains(before, "init os @") || !strings.Contains(string(trace), "init os @") {
		t.Errorf("internal/init/proc is not initialised before os:\n%s", trace)
	}
}
