package bvisor

import (
	"cmp"
	"context"
	"slices"

	"github.com/bvisor/bvisor/internal/account"
	"github.com/bvisor/bvisor/internal/doctor"
)

// Doctor reports what this process can give its sandboxes, by running a command in a few. storeDir
// is as in [Config]. Features that cannot be tried without a missing required one are left out. The
// error is ctx's, or a failure to start that no feature explains.
func Doctor(ctx context.Context, storeDir string) ([]Feature, error) {
	program, env := doctor.Program()
	storeDir = account.ExpandHome(storeDir, new(Config).home())
	found, err := doctor.Examine(ctx, storeDir, func(trial doctor.Trial) (doctor.Choice, error) {
		config := Config{Dir: "/", StoreDir: storeDir, Expose: []string{program}, Env: env, Engine: Engine(trial.Engine)}
		if trial.Engine == "" {
			config.Without = []Layer{Landlock, Namespaces, Cgroups}
		}
		if i := slices.Index(config.Without, Layer(trial.Layer)); i >= 0 {
			config.Without, config.Require = slices.Delete(config.Without, i, i+1), []Layer{Layer(trial.Layer)}
		}
		sb, err := New(ctx, config)
		if err != nil {
			return doctor.Choice{}, err
		}
		choice := doctor.Choice{Engine: string(sb.Engine().Engine), Why: sb.Engine().Why}
		if out, err := sb.Command(ctx, program).CombinedOutput(); err != nil {
			_ = sb.Close() // the first error is the one that helps
			return choice, cmp.Or(ctx.Err(), error(doctor.CommandError{Program: program, Output: out, Err: err}))
		}
		return choice, sb.Close()
	})
	var features []Feature
	for _, f := range found {
		features = append(features, Feature(f))
	}
	return features, err
}
