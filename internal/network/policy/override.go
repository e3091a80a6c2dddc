package policy

import "slices"

// Override returns a policy with more deny rules. If there is a mode or an allow rule, those replace
// the policy's own mode and allow rules, and mean what they do to New.
func (p *Policy) Override(mode string, allow, deny []string) (*Policy, error) {
	given, err := New(mode, allow, deny)
	if err != nil {
		return nil, err
	}
	with := *p
	if mode != "" || len(given.allow) > 0 {
		with.unmatched, with.allow = given.unmatched, given.allow
	}
	with.deny = slices.Concat(p.deny, given.deny)
	return &with, nil
}
