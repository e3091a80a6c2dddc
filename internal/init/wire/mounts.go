package wire

// Mounts, in a Setup, gives the guests a mount namespace and a root of their own. Path calls are then
// the kernel's to answer, so the guests have real capabilities and a real working directory.
type Mounts struct {
	// First are the launcher's first calls in the namespace. It then waits for a MakeRoot. If there
	// are none, there is no namespace.
	First []Call
	// UserNamespace makes the namespaces inside a new user namespace.
	UserNamespace bool
	// Capabilities is the mask of those that the guests keep.
	Capabilities uint32
	// UnplannedExec lets a program start that no ExecPlan has named.
	UnplannedExec bool
}

// MakeRoot answers Mounting with the rest of the launcher's calls.
type MakeRoot struct{ Calls []Call }

// Call is a system call for the launcher to make before it confines itself.
type Call struct {
	Nr   uintptr
	Args []Arg
	// Optional lets it fail.
	Optional bool
	// Keep says that it returns a descriptor, which stays open in init. See Event.Kept.
	Keep bool
}

// Arg is a number or, if Text is not empty, the address of those bytes and a NUL.
type Arg struct {
	Value uintptr
	Text  string
}

// MaxKept is more than the number of any descriptor that Event.Kept can give.
const MaxKept = len(Event{}.Args) * 64

// Keep adds a descriptor to those that Kept returns.
func (e *Event) Keep(fd int) { e.Args[fd/64] |= 1 << (fd % 64) }

// Kept returns, for a Ready, the numbers in init of the descriptors that the calls have made.
func (e *Event) Kept() (fds []int) {
	for fd := range MaxKept {
		if e.Args[fd/64]&(1<<(fd%64)) != 0 {
			fds = append(fds, fd)
		}
	}
	return fds
}

func (m *Mounts) visitFields(c *codec) {
	list(c, &m.First, call)
	flag(c, &m.UserNamespace)
	number(c, &m.Capabilities)
	flag(c, &m.UnplannedExec)
}

func (*MakeRoot) kind() byte             { return kindMakeRoot }
func (r *MakeRoot) visitFields(c *codec) { list(c, &r.Calls, call) }

func call(c *codec, v *Call) {
	number(c, &v.Nr)
	list(c, &v.Args, func(c *codec, a *Arg) {
		number(c, &a.Value)
		text(c, &a.Text)
	})
	flag(c, &v.Optional)
	flag(c, &v.Keep)
}

// HoldExecs has each later Execed event carry a Ticket. The task then stays stopped until an ExecPlan for that arrives.
type HoldExecs struct{}

func (*HoldExecs) kind() byte         { return kindHoldExecs }
func (*HoldExecs) visitFields(*codec) {}
