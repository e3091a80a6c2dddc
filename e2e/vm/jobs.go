package main

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/bvisor/bvisor/e2e/harness/setting"
	"github.com/bvisor/bvisor/e2e/vm/wire"
)

const (
	// repetitive matches the tests that do hundreds of times what others do once.
	repetitive = "Soak|TestSandboxesLeaveNothingBehind|TestChildSignalsGiveDashNoWrongAnswer|TestRandomFileOperations/seed([2-9]|1.)"

	// bare is the harness's run with every optional layer off.
	bare = "bare"
	// delegated is the user setting in a cgroup of its own. Only the limits can tell it from that.
	delegated = "delegated"
)

var allSettings = append(list(slices.Clone(setting.All)), bare, delegated)

// usualSetting is where a package runs under the portable engine, unless settings are asked for. Any other runs as root.
var usualSetting = map[string]string{"e2e": setting.Container, "e2e/limits": delegated}

// testBinary is where a package's tests are in the machine.
func testBinary(pkg string) string {
	return wire.Payload + "/" + strings.ReplaceAll(path.Clean(pkg), "/", "-") + ".test"
}

func planJobs(o *options) []wire.Job {
	if o.script != "" {
		return []wire.Job{{
			Name: "script", Args: []string{"/bin/bash", "-c", "PATH=" + wire.Payload + ":$PATH; " + o.script},
			Delegated: slices.Equal(o.settings, list{delegated}),
		}}
	}
	var jobs []wire.Job
	for _, pkg := range o.packages {
		pkg = path.Clean(pkg)
		for _, engine := range o.engines {
			settings := o.settings
			switch {
			case settings != nil:
			case engine == setting.Kernel:
				settings = list{setting.Root}
			default:
				settings = list{cmp.Or(usualSetting[pkg], setting.Root)}
			}
			for _, name := range settings {
				if slices.Contains(o.engines.In(harnessSetting(name)), engine) {
					jobs = append(jobs, testJob(o, pkg, name, engine))
				}
			}
		}
	}
	return jobs
}

// harnessSetting returns the name by which the tests know a setting.
func harnessSetting(name string) string {
	if name == delegated {
		return setting.User
	}
	return name
}

func testJob(o *options, pkg, name, engine string) wire.Job {
	job := wire.Job{
		Name: pkg + " " + name + " " + engine,
		Args: []string{testBinary(pkg), "-test.v", "-test.run=" + o.run, "-test.skip=" + o.skip, "-test.timeout=10m"},
		Env: []string{
			"BVISOR_TEST_CLI=" + wire.Payload + "/bvisor", "BVISOR_TEST_SETTINGS=" + harnessSetting(name), "BVISOR_TEST_ENGINES=" + engine,
			"GOMAXPROCS=2", // With only one of Go's processors, a supervisor would never keep a thread.
		},
		Delegated: name == delegated,
	}
	if name == setting.Root || name == delegated {
		job.Env = append(job.Env, "BVISOR_TEST_CGROUPS=1")
	}
	return job
}
