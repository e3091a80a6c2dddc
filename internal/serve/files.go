package serve

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"math"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/internal/inside"
)

// chunk is how much of a file goes in one frame.
const chunk = 256 << 10

func (r *request) mode(standard fs.FileMode) fs.FileMode {
	if r.Mode == nil {
		return standard
	}
	return fs.FileMode(*r.Mode).Perm()
}

func readFile(r *request) error {
	return inside.ReadTo(r.sb, r.output, string(r.Path), cmp.Or(r.MaxSize, math.MaxInt64))
}

func writeFile(r *request) error {
	file, err := inside.OpenToWrite(r.sb, string(r.Path), bvisor.WriteOptions{Mode: r.mode(0o644), Append: r.Append, Parents: r.Parents})
	if err != nil {
		return err
	}
	go func() { // the client may never send the rest
		select {
		case <-r.sb.Done():
			r.input.abort(r.sb.Err())
		case <-r.ctx.Done():
		}
	}()
	_, err = io.CopyBuffer(file, r.input, make([]byte, chunk))
	return errors.Join(err, file.Close())
}

type fileInfo struct {
	Name    text         `json:"name"`
	Type    string       `json:"type"`
	Size    int64        `json:"size"`
	Mode    fs.FileMode  `json:"mode"`
	MtimeMS milliseconds `json:"mtime_ms"`
	Target  text         `json:"target,omitempty"`
}

func (r *request) describeFile(path string, info fs.FileInfo) fileInfo {
	described := fileInfo{
		Name: text(info.Name()), Size: info.Size(), Mode: info.Mode().Perm(), MtimeMS: milliseconds(info.ModTime().UnixMicro()) / 1000,
		Type: cmp.Or(map[fs.FileMode]string{0: "file", fs.ModeDir: "dir", fs.ModeSymlink: "symlink"}[info.Mode().Type()], "other"),
	}
	if described.Type == "symlink" {
		target, _ := r.sb.Readlink(path) // a guest may have just removed it
		described.Target = text(target)
	}
	return described
}

func stat(r *request) (any, error) {
	look := r.sb.Stat
	if r.NoFollow {
		look = r.sb.Lstat
	}
	info, err := look(string(r.Path))
	if err != nil {
		return nil, err
	}
	return r.describeFile(string(r.Path), info), nil
}

func list(r *request) (any, error) {
	entries, err := r.sb.ReadDir(string(r.Path))
	listed := []fileInfo{}
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil { // or else it has just been removed
			listed = append(listed, r.describeFile(string(r.Path)+"/"+entry.Name(), info))
		}
	}
	return listed, err
}

func remove(r *request) error {
	if r.Recursive {
		return r.sb.RemoveAll(string(r.Path))
	}
	return r.sb.Remove(string(r.Path))
}
