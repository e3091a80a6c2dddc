package syscalls

import (
	"encoding/binary"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/notif"
)

var ownArch = map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]

var allLayers = []Layers{{}, {Namespaces: true}, {ScopedUnix: true}, {Namespaces: true, ScopedUnix: true}, {Namespaces: true, OutboundUDP: true}}

// interpret loads a filter into an interpreter that shares no code with the compiler.
func interpret(t *testing.T, program []byte) func(arch, nr uint32, args Args) notif.Action {
	var raw []bpf.RawInstruction
	for in := range slices.Chunk(program, unix.SizeofSockFilter) {
		raw = append(raw, bpf.RawInstruction{Op: binary.NativeEndian.Uint16(in), Jt: in[2], Jf: in[3], K: binary.NativeEndian.Uint32(in[4:])})
	}
	code, decoded := bpf.Disassemble(raw)
	vm, err := bpf.NewVM(code)
	if !decoded || err != nil || len(code) > unix.BPF_MAXINSNS {
		t.Fatalf("the filter of %d instructions is not valid: %v", len(code), err)
	}
	return func(arch, nr uint32, args Args) notif.Action {
		// The interpreter is made for packets, so it reads each word as big-endian.
		words := []uint32{nr, arch, 0, 0}
		for _, arg := range args {
			words = append(words, uint32(arg), uint32(arg>>32))
		}
		data, _ := binary.Append(nil, binary.BigEndian, words)
		action, err := vm.Run(data)
		if err != nil {
			t.Fatal(err)
		}
		return notif.Action(action)
	}
}

func expected(rule notif.Rule, args Args) notif.Action {
	for _, c := range rule.Cases {
		if !slices.ContainsFunc(c.When, func(test notif.Test) bool {
			word := args[test.Arg]
			if test.High {
				word >>= 32
			}
			return !slices.Contains(test.Values, uint32(word)&test.Mask)
		}) {
			return c.Then
		}
	}
	return rule.Default
}

// probes returns arguments that meet each case of a rule in each way, that just miss, and at random.
func probes(rule notif.Rule, random *rand.Rand) []Args {
	noise := func() (args Args) {
		for i := range args {
			args[i] = random.Uint64()
		}
		return args
	}
	set := func(args *Args, test notif.Test, value uint32) {
		shift := map[bool]int{true: 32}[test.High]
		args[test.Arg] = args[test.Arg]&^(uint64(test.Mask)<<shift) | uint64(value)<<shift
	}
	all := []Args{{}, noise(), noise()}
	for _, c := range rule.Cases {
		for _, varied := range c.When {
			for _, value := range varied.Values {
				args := noise()
				for _, test := range c.When {
					set(&args, test, test.Values[random.IntN(len(test.Values))])
				}
				for _, near := range []uint32{value, value + 1, value - 1} {
					set(&args, varied, near)
					all = append(all, args)
				}
			}
		}
	}
	return all
}

func TestFilterAgreesWithTable(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, layers := range allLayers {
		run, table := interpret(t, Filter(layers, nil)), rules(layers)
		for nr := range 1024 {
			rule, known := table[nr]
			if !known {
				rule = notif.Rule{Default: notif.Fail(unix.ENOSYS)}
			}
			for _, args := range probes(rule, random) {
				if got, want := run(ownArch, uint32(nr), args), expected(rule, args); got != want {
					t.Fatalf("layers %+v, call %d%#x: the filter says %#x, the table %#x", layers, nr, args, got, want)
				}
			}
		}
	}
}

// Long lists and repeated rules make jumps that the real table does not need yet.
func TestFilterAgreesWithRandomRules(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	action := func() notif.Action { return notif.Fail(unix.Errno(random.IntN(5))) }
	for range 20 {
		pool := make([]notif.Rule, 6)
		for i := range pool {
			pool[i].Default = action()
			for range random.IntN(3) {
				wide, narrow := notif.Is(random.IntN(3)), notif.HighIs(random.IntN(3), random.Uint32N(3), ^random.Uint32N(2))
				for range 1 + random.IntN(2)*random.IntN(400) {
					wide.Values = append(wide.Values, random.Uint32N(800)-400)
				}
				pool[i].Cases = append(pool[i].Cases, notif.When(action(), narrow, wide))
			}
		}
		table := map[int]notif.Rule{}
		for nr := range 10 {
			table[nr] = pool[random.IntN(len(pool))]
		}
		run := interpret(t, notif.Compile(table))
		for nr := range len(table) {
			for _, args := range probes(table[nr], random) {
				if got, want := run(ownArch, uint32(nr), args), expected(table[nr], args); got != want {
					t.Fatalf("rule %v, arguments %#x: the filter says %#x, the rule %#x", table[nr], args, got, want)
				}
			}
		}
	}
}

func TestFilterRefusesForeignABIs(t *testing.T) {
	const x32Bit = 0x40000000
	for _, layers := range allLayers {
		run := interpret(t, Filter(layers, nil))
		for nr := range uint32(1024) {
			for _, call := range [][2]uint32{
				{unix.AUDIT_ARCH_I386, nr}, {unix.AUDIT_ARCH_ARM, nr}, {0, nr}, {ownArch, nr | x32Bit}, {ownArch, ^nr},
			} {
				if got := run(call[0], call[1], Args{}); got != notif.Fail(unix.ENOSYS) {
					t.Fatalf("architecture %#x, call %#x: got %#x, want ENOSYS", call[0], call[1], got)
				}
			}
		}
	}
}

func TestEveryCallHasExactlyOneRow(t *testing.T) {
	rows := map[string]int{}
	for _, f := range families() {
		for _, r := range f.rows {
			for _, name := range r.each() {
				rows[name]++
			}
		}
	}
	for _, names := range numbered {
		for _, name := range strings.Fields(names) {
			if rows[name] != 1 {
				t.Errorf("%s has %d rows", name, rows[name])
			}
			delete(rows, name)
		}
	}
	if runtime.GOARCH == "amd64" && len(rows) > 0 { // it has every call that arm64 has
		t.Errorf("rows for calls that do not exist: %v", rows)
	}
}

func TestEveryNotifiedCallHasAHandler(t *testing.T) {
	for _, layers := range allLayers {
		for nr, rule := range rules(layers) {
			notifies := rule.Default == notif.Notify || slices.ContainsFunc(rule.Cases, func(c notif.Case) bool { return c.Then == notif.Notify })
			if e := index()[nr]; notifies && e.handler == nil || len(e.fds) > len(Call{}.descriptors) {
				t.Errorf("%s cannot be handled", e.name)
			}
		}
	}
}

func TestWatchingSeesMessagesWhateverTheLayers(t *testing.T) {
	for _, layers := range allLayers {
		run := interpret(t, Filter(layers, []string{"recvfrom", "sendto"}))
		got := [...]notif.Action{
			run(ownArch, unix.SYS_RECVFROM, Args{}), run(ownArch, unix.SYS_SENDTO, Args{}), run(ownArch, unix.SYS_SENDTO, Args{3: unix.MSG_FASTOPEN}),
		}
		if got != [...]notif.Action{notif.Notify, notif.Notify, notif.Fail(unix.EOPNOTSUPP)} {
			t.Errorf("layers %+v: got %#x", layers, got)
		}
	}
}

func TestWatchingNotifiesOnlyNativeCalls(t *testing.T) {
	run := interpret(t, Filter(Layers{}, []string{"write", "clone3"}))
	for nr, want := range map[uint32]notif.Action{
		unix.SYS_WRITE: notif.Notify, unix.SYS_READ: notif.Allow, unix.SYS_CLONE3: notif.Fail(unix.ENOSYS),
	} {
		if got := run(ownArch, nr, Args{}); got != want {
			t.Errorf("call %d: got %#x, want %#x", nr, got, want)
		}
	}
}
