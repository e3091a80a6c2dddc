package bvisor

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"strings"
)

const maxID = 128

// ID returns the sandbox's name, which is Config.ID or else random. Each line of its log has it, as "sandbox".
func (s *Sandbox) ID() string { return s.tree.ID() }

// Closed reports whether the sandbox has ended, by Close or in any other way. Err says why.
func (s *Sandbox) Closed() bool { return s.Err() != nil }

// chooseID checks an id, or makes one in place of an empty one.
func chooseID(id string) (string, error) {
	if id == "" {
		var random [16]byte
		_, _ = rand.Read(random[:]) // it never fails
		return hex.EncodeToString(random[:]), nil
	}
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
	if len(id) > maxID || strings.Trim(id, allowed) != "" {
		return "", fmt.Errorf("the id %.200q must be at most %d letters, digits, dots, hyphens and underscores", id, maxID)
	}
	return id, nil
}
