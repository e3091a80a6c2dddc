package actors

import (
	"errors"
	"strings"
	"testing"
)

func TestChoose(t *testing.T) {
	const refused Engine = "refused"
	everything := circumstances{Obstacle: "no overlayfs", NoNamespaces: true, StoreOnDisk: true, TraceHook: true, Faults: true, Shares: true, Limited: true}
	for _, c := range []struct {
		wanted Engine
		given  circumstances
		want   Engine
		why    string
	}{
		{"", circumstances{Privileged: true}, Portable, "default"},
		{"", everything, Portable, "default"},
		{Portable, circumstances{Privileged: true}, Portable, "asked for"},
		{Portable, everything, Portable, "asked for"},

		{Kernel, circumstances{}, Kernel, "asked for"},
		{Kernel, circumstances{Privileged: true, NoUserXattrs: true, TraceHook: true, Faults: true, Shares: true, Limited: true}, Kernel, "asked for"},
		{Kernel, circumstances{Privileged: true, NoNamespaces: true}, refused, "namespaces layer"},
		{Kernel, circumstances{Privileged: true, StoreOnDisk: true}, refused, "on a disk"},
		{Kernel, circumstances{Privileged: true, Obstacle: "no overlayfs"}, refused, "no overlayfs"},

		{Auto, circumstances{Privileged: true}, Kernel, "can mount overlays"},
		{Auto, circumstances{}, Portable, "CAP_SYS_ADMIN"},
		{Auto, circumstances{Privileged: true, NoNamespaces: true}, Portable, "namespaces layer"},
		{Auto, circumstances{Privileged: true, StoreOnDisk: true}, Portable, "on a disk"},
		{Auto, circumstances{Privileged: true, Obstacle: "no overlayfs"}, Portable, "no overlayfs"},
		{Auto, circumstances{Privileged: true, TraceHook: true}, Portable, "trace hook"},
		{Auto, circumstances{Privileged: true, Faults: true}, Portable, "faults"},
		{Auto, circumstances{Privileged: true, Shares: true}, Portable, "shared path"},
		{Auto, circumstances{Privileged: true, Limited: true}, Portable, "limits"},
		{Auto, circumstances{Privileged: true, NoUserXattrs: true}, Portable, "Linux 6.6"},
		{Auto, everything, Portable, "cannot be used"},
	} {
		got, err := choose(c.wanted, c.given)
		if errors.Is(err, ErrEngine) {
			got, err = Choice{refused, err.Error()}, nil
		}
		if err != nil || got.Engine != c.want || !strings.Contains(got.Why, c.why) {
			t.Errorf("%q with %+v: got %+v and %v, want %s because of %q", c.wanted, c.given, got, err, c.want, c.why)
		}
	}
}
