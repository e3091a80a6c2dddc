package wire

// JoinCgroups names the cgroups that each command joins before its first instruction.
type JoinCgroups struct{ Cgroups []string }

// Throttle with Pause set stops the threads in Tids, and every task that is born, until a Throttle
// without it. These are tracing stops, which neither a parent nor a shell's job control sees.
type Throttle struct {
	Pause bool
	Tids  []int
}

// Deprioritise gives the threads in Tids long time slices, and their sessions a small share of the CPU.
// It restores the defaults of all other threads and sessions.
type Deprioritise struct{ Tids []int }

// Expire kills every guest After that many nanoseconds, and any that starts later. The store stays.
type Expire struct{ After int }

// Sampled says that the supervisor has just checked the sampled limits, and ends a pause for want of that.
// If no other follows, init pauses the guests once they have used their allowance. Times are in nanoseconds.
type Sampled struct {
	// Next is when the next sample is due, or zero if that is when the guests next run.
	Next int
	// Allowance is the CPU time in which the guests cannot pass a limit. With zero, init does not watch them.
	Allowance int
	// DiskRoom, if set, also lets them run until the store's filesystem has lost that many bytes.
	DiskRoom int
}

func (*Expire) kind() byte             { return kindExpire }
func (r *Expire) visitFields(c *codec) { number(c, &r.After) }

func (*Sampled) kind() byte { return kindSampled }
func (r *Sampled) visitFields(c *codec) {
	number(c, &r.Next)
	number(c, &r.Allowance)
	number(c, &r.DiskRoom)
}

func (*Deprioritise) kind() byte             { return kindDeprioritise }
func (r *Deprioritise) visitFields(c *codec) { list(c, &r.Tids, number) }

func (*JoinCgroups) kind() byte             { return kindJoinCgroups }
func (r *JoinCgroups) visitFields(c *codec) { list(c, &r.Cgroups, text) }

func (*Throttle) kind() byte { return kindThrottle }
func (r *Throttle) visitFields(c *codec) {
	flag(c, &r.Pause)
	list(c, &r.Tids, number)
}

// KeepAffinity has init give back any CPU that it has taken from a deprioritised thread, and take no more.
type KeepAffinity struct{}

func (*KeepAffinity) kind() byte         { return kindKeepAffinity }
func (*KeepAffinity) visitFields(*codec) {}
