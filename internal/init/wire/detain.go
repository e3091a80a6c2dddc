package wire

// Detain keeps a process's threads from running any more of their own code, until a Release. Init answers
// with Detained, and then sends Halted for each thread that stops. One that waits where no signal
// reaches it stops only when that wait ends.
type Detain struct{ Pid int }

// Perform has a halted thread make a call, and leaves it as it was. Init answers with Performed.
type Perform struct {
	Tid    int
	Ticket uint64 // from Halted
	// At is the address of a system call instruction in the thread's memory.
	At   uint64
	Nr   int
	Args [6]uint64
}

// Release ends a Detain. No Perform may be in progress in the process.
type Release struct{ Pid int }

func (*Detain) kind() byte             { return kindDetain }
func (r *Detain) visitFields(c *codec) { number(c, &r.Pid) }

func (*Perform) kind() byte { return kindPerform }
func (r *Perform) visitFields(c *codec) {
	number(c, &r.Tid)
	number(c, &r.Ticket)
	number(c, &r.At)
	number(c, &r.Nr)
	for i := range r.Args {
		number(c, &r.Args[i])
	}
}

func (*Release) kind() byte             { return kindRelease }
func (r *Release) visitFields(c *codec) { number(c, &r.Pid) }
