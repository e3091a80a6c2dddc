package bvisor

import (
	"cmp"
	"errors"
	"reflect"

	"github.com/bvisor/bvisor/actors"
	"github.com/bvisor/bvisor/internal/network/egress"
)

func (f *ForkOptions) apply(o *actors.Options) (err error) {
	if o.ID, err = chooseID(f.ID); err != nil {
		return err
	}
	l := &o.Limits
	l.Memory, l.Disk = cmp.Or(f.Limits.Memory, l.Memory), cmp.Or(f.Limits.Disk, l.Disk)
	l.Pids, l.CPUs = cmp.Or(f.Limits.Pids, l.Pids), cmp.Or(f.Limits.CPUs, l.CPUs)
	if err := l.Validate(); err != nil {
		return err
	}
	n := f.Network
	if n.Ports != nil {
		o.Network.Ports = n.Ports
	}
	if o.Network.Policy, err = o.Network.Policy.Override(string(n.Mode), n.Allow, n.Deny); err != nil {
		return err
	}
	if o.Network.Policy, err = o.Network.Policy.OverrideHTTP(n.AllowHTTP, n.DenyHTTP); err != nil {
		return err
	}
	if o.Network.Policy.HasHTTPRules() && o.Network.Egress.Authority == nil {
		return egress.ErrNoAuthority
	}
	n.Mode, n.Allow, n.Deny, n.Ports, n.AllowHTTP, n.DenyHTTP = "", nil, nil, nil, nil, nil
	for _, rest := range reflect.ValueOf(n).Fields() {
		if !rest.IsZero() && (rest.Kind() != reflect.Slice || rest.Len() > 0) {
			return errors.New("a fork can change only the network's mode, allow and deny rules, and ports; leave the rest empty")
		}
	}
	return nil
}
