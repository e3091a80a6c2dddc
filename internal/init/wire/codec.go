package wire

import "unsafe"

// A frame is an 8-byte length, a kind and the request's fields.
const headerSize = 8

const (
	kindSetup byte = iota + 1
	kindSpawn
	kindExecPlan
	kindSignal
	kindKillCommand
	kindInterrupt
	kindLeftover
	kindJoinCgroups
	kindThrottle
	kindDeprioritise
	kindExpire
	kindSampled
	kindMakeRoot
	kindHoldExecs
	kindDetain
	kindPerform
	kindRelease
	kindKeepAffinity
)

// Encode returns the frame for a request.
func Encode(r Request) []byte {
	c := codec{buf: make([]byte, headerSize+1, 128)}
	c.buf[headerSize] = r.kind()
	r.visitFields(&c)
	*(*uint64)(unsafe.Pointer(&c.buf[0])) = uint64(len(c.buf))
	return c.buf
}

// Decode reads the first frame of buf. It returns nil while the frame is incomplete.
func Decode(buf []byte) (r Request, size int) {
	if len(buf) <= headerSize {
		return nil, 0
	}
	c := codec{buf: buf, decoding: true}
	number(&c, &size)
	if len(buf) < size {
		return nil, 0
	}
	switch buf[headerSize] {
	case kindSetup:
		r = new(Setup)
	case kindSpawn:
		r = new(Spawn)
	case kindExecPlan:
		r = new(ExecPlan)
	case kindSignal:
		r = new(Signal)
	case kindKillCommand:
		r = new(KillCommand)
	case kindInterrupt:
		r = new(Interrupt)
	case kindLeftover:
		r = new(Leftover)
	case kindJoinCgroups:
		r = new(JoinCgroups)
	case kindThrottle:
		r = new(Throttle)
	case kindDeprioritise:
		r = new(Deprioritise)
	case kindKeepAffinity:
		r = new(KeepAffinity)
	case kindHoldExecs:
		r = new(HoldExecs)
	case kindExpire:
		r = new(Expire)
	case kindSampled:
		r = new(Sampled)
	case kindMakeRoot:
		r = new(MakeRoot)
	case kindDetain:
		r = new(Detain)
	case kindPerform:
		r = new(Perform)
	case kindRelease:
		r = new(Release)
	}
	c.buf = buf[headerSize+1 : size]
	r.visitFields(&c)
	return r, size
}

type codec struct {
	buf      []byte
	decoding bool
}

func number[T ~int | ~uint32 | ~uint64 | ~uintptr](c *codec, v *T) {
	word := uint64(*v)
	raw := (*[8]byte)(unsafe.Pointer(&word))[:]
	if !c.decoding {
		c.buf = append(c.buf, raw...)
		return
	}
	c.buf = c.buf[copy(raw, c.buf):]
	*v = T(word)
}

func flag(c *codec, v *bool) {
	n := 0
	if *v {
		n = 1
	}
	number(c, &n)
	if c.decoding {
		*v = n != 0
	}
}

func text[T string | []byte](c *codec, v *T) {
	n := len(*v)
	number(c, &n)
	if !c.decoding {
		c.buf = append(c.buf, *v...)
		return
	}
	*v, c.buf = T(string(c.buf[:n])), c.buf[n:]
}

func list[T any](c *codec, v *[]T, each func(*codec, *T)) {
	n := len(*v)
	number(c, &n)
	if c.decoding && n > 0 {
		*v = make([]T, n)
	}
	for i := range *v {
		each(c, &(*v)[i])
	}
}

func (*Setup) kind() byte { return kindSetup }
func (r *Setup) visitFields(c *codec) {
	text(c, &r.Store)
	flag(c, &r.Namespaces)
	text(c, &r.Hostname)
	text(c, &r.Filter)
	text(c, &r.NSFilter)
	for i := range r.Landlock {
		number(c, &r.Landlock[i])
	}
	flag(c, &r.SwitchUser)
	number(c, &r.UID)
	number(c, &r.GID)
	list(c, &r.Groups, number)
	number(c, &r.MaxTasks)
	number(c, &r.MaxFileSize)
	flag(c, &r.UDPSocket)
	flag(c, &r.SegmentTable)
	r.Mounts.visitFields(c)
}

func (*Spawn) kind() byte { return kindSpawn }
func (r *Spawn) visitFields(c *codec) {
	number(c, &r.Command)
	text(c, &r.Path)
	list(c, &r.Args, text)
	list(c, &r.Env, text)
	text(c, &r.Dir)
	flag(c, &r.SwitchUser)
	number(c, &r.UID)
	number(c, &r.GID)
	list(c, &r.Groups, number)
	number(c, &r.Terminal)
	number(c, &r.FileLimit.Cur)
	number(c, &r.FileLimit.Max)
	number(c, &r.Timeout)
}

func (*ExecPlan) kind() byte { return kindExecPlan }
func (r *ExecPlan) visitFields(c *codec) {
	number(c, &r.Tid)
	number(c, &r.Ticket)
	number(c, &r.Errno)
	number(c, &r.Dev)
	number(c, &r.Ino)
	text(c, &r.Path)
	list(c, &r.Prefix, text)
	list(c, &r.Rest, number)
	flag(c, &r.CheckLoader)
	text(c, &r.Loader)
	list(c, &r.Auxiliary, number)
}

func (*Signal) kind() byte { return kindSignal }
func (r *Signal) visitFields(c *codec) {
	number(c, &r.Pid)
	number(c, &r.Signal)
	flag(c, &r.Group)
}

func (*KillCommand) kind() byte             { return kindKillCommand }
func (r *KillCommand) visitFields(c *codec) { number(c, &r.Command) }

func (*Interrupt) kind() byte { return kindInterrupt }
func (r *Interrupt) visitFields(c *codec) {
	number(c, &r.Tid)
	number(c, &r.Nr)
}

func (*Leftover) kind() byte { return kindLeftover }
func (r *Leftover) visitFields(c *codec) {
	number(c, &r.Kind)
	text(c, &r.Path)
	number(c, &r.ID)
	flag(c, &r.Withdraw)
}
