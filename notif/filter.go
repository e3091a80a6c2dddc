// Package notif is the kernel side of interception: it compiles the seccomp filter, receives
// and answers notifications, and copies guest memory.
package notif

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Action is what the filter does with a call.
type Action uint32

// The actions other than Fail.
const (
	Allow  Action = unix.SECCOMP_RET_ALLOW
	Notify Action = unix.SECCOMP_RET_USER_NOTIF
	Trace  Action = unix.SECCOMP_RET_TRACE
)

// Fail is the action that returns errno without running the call. Fail(0) reports success.
func Fail(errno unix.Errno) Action { return unix.SECCOMP_RET_ERRNO | Action(errno) }

// Test holds when 32 bits of an argument, masked, equal one of the values.
type Test struct {
	Arg    int
	High   bool // the upper half; the kernel ignores it for int arguments
	Mask   uint32
	Values []uint32
}

// Is tests the lower half of an argument for equality with any of the values.
func Is(arg int, values ...uint32) Test { return Test{Arg: arg, Mask: ^uint32(0), Values: values} }

// HighIs is Is for the upper half.
func HighIs(arg int, values ...uint32) Test {
	return Test{Arg: arg, High: true, Mask: ^uint32(0), Values: values}
}

// Lacks tests that none of the bits is set in the lower half of an argument.
func Lacks(arg int, bits uint32) Test { return Test{Arg: arg, Mask: bits, Values: []uint32{0}} }

// Case takes an action when all its tests hold.
type Case struct {
	When []Test
	Then Action
}

// When is shorthand for a Case.
func When(then Action, tests ...Test) Case { return Case{When: tests, Then: then} }

// Rule decides one syscall: by the first case that holds, or else by default.
type Rule struct {
	Cases   []Case
	Default Action
}

// Offsets in struct seccomp_data.
const (
	dataNumber = 0
	dataArch   = 4
	dataArgs   = 16
)

type program []unix.SockFilter

// span is a run of numbers, from first to the next span, with one rule.
type span struct {
	first uint32
	rule  Rule
}

// Compile returns the filter for rules, which are indexed by syscall number, as the bytes of a
// classic BPF program. Other numbers and other ABIs get ENOSYS.
//
// The program is a binary search that loads an argument only where a rule has cases, so the
// kernel's cache of always-allowed calls serves the rest.
func Compile(rules map[int]Rule) []byte {
	unknown := Rule{Default: Fail(unix.ENOSYS)}
	last := 0
	for nr := range rules {
		last = max(last, nr)
	}
	var spans []span
	for nr := 0; nr <= last+1; nr++ {
		rule, known := rules[nr]
		if !known {
			rule = unknown
		}
		if n := len(spans); n == 0 || len(rule.Cases)+len(spans[n-1].rule.Cases) > 0 || spans[n-1].rule.Default != rule.Default {
			spans = append(spans, span{uint32(nr), rule})
		}
	}
	code := append(program{
		load(dataArch), jump(unix.BPF_JEQ, auditArch, 1, 0), ret(unknown.Default), load(dataNumber),
	}, search(spans)...)
	return unsafe.Slice((*byte)(unsafe.Pointer(&code[0])), len(code)*unix.SizeofSockFilter)
}

func search(spans []span) program {
	if len(spans) == 1 {
		return decide(spans[0].rule)
	}
	middle := len(spans) / 2
	below, above := search(spans[:middle]), search(spans[middle:])
	if len(below) <= maxJump {
		return slices.Concat(program{jump(unix.BPF_JGE, spans[middle].first, len(below), 0)}, below, above)
	}
	far := unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JA, K: uint32(len(below))}
	return slices.Concat(program{jump(unix.BPF_JGE, spans[middle].first, 0, 1), far}, below, above)
}

func decide(rule Rule) (code program) {
	for _, c := range rule.Cases {
		// Built backwards: a test that fails skips all that follows it in the case.
		rest := program{ret(c.Then)}
		for _, test := range slices.Backward(c.When) {
			rest = append(check(test, len(rest)), rest...)
		}
		code = append(code, rest...)
	}
	return append(code, ret(rule.Default))
}

func check(test Test, skipOnFailure int) program {
	offset := uint32(dataArgs + 8*test.Arg)
	if test.High {
		offset += 4
	}
	code := program{load(offset)}
	if test.Mask != ^uint32(0) {
		code = append(code, unix.SockFilter{Code: unix.BPF_ALU | unix.BPF_AND | unix.BPF_K, K: test.Mask})
	}
	for i, value := range test.Values {
		if left := len(test.Values) - 1 - i; left > 0 {
			code = append(code, jump(unix.BPF_JEQ, value, left, 0))
		} else {
			code = append(code, jump(unix.BPF_JEQ, value, 0, skipOnFailure))
		}
	}
	return code
}

const maxJump = 255

func jump(condition uint16, k uint32, ifTrue, ifFalse int) unix.SockFilter {
	if max(ifTrue, ifFalse) > maxJump {
		panic("notif: a case is too long for a BPF jump; split it")
	}
	return unix.SockFilter{Code: unix.BPF_JMP | condition | unix.BPF_K, K: k, Jt: uint8(ifTrue), Jf: uint8(ifFalse)}
}

func load(offset uint32) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
}

func ret(a Action) unix.SockFilter {
	return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: uint32(a)}
}
