package bvisor

import "io/fs"

// ReadOptions are those of ReadFileWith.
type ReadOptions struct {
	// MaxSize is the most bytes that the file may have. A larger one gives EFBIG, and no data. Zero is 1 GiB.
	MaxSize int64
}

// WriteOptions are those of WriteFileWith.
type WriteOptions struct {
	// Mode holds the permissions of a new file. Zero is 0o644.
	Mode fs.FileMode
	// Append adds to the file, instead of replacing its contents.
	Append bool
	// Parents first makes the directories that are missing above the file.
	Parents bool
}
