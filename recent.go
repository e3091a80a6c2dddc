package bvisor

import (
	"math"
	"time"
)

// NoTimeout, as a command's timeout, lets it run for any time, whatever Config.Timeout says.
const NoTimeout time.Duration = math.MaxInt64

// RecentOutput is part of what a command has written.
type RecentOutput struct {
	Data []byte
	// Dropped counts the bytes just before Data that were asked for, but had left the buffer.
	Dropped int64
	// Next is the offset after Data, from which to read on.
	Next int64
	// Ended says that the command has ended, and that nothing comes after Data.
	Ended bool
}
