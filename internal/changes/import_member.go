package changes

import (
	"archive/tar"
	"errors"
	"fmt"
	"math"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/threads/cred"
)

// parsed is a member, and what its comment says beyond that.
type parsed struct {
	Member
	deleted bool
	edited  bool
	base    string
}

func (im *importer) parseWords(m *parsed, comment string) (err error) {
	for word := range strings.FieldsSeq(comment) {
		switch key, value, valued := strings.Cut(word, "="); {
		case word == wordOpaque:
			m.Opaque = true
		case word == wordTimeOnly:
			m.TimeOnly = true
		case word == wordDeleted:
			m.deleted = true
		case key == wordDeleted:
			m.deleted = true
			m.Path, err = im.pathValue(value)
		case word == wordEdited:
			m.edited = true
		case key == wordMovedFrom:
			m.MovedFrom, err = im.pathValue(value)
		case key == wordBase && valued:
			m.base = value
		default:
			err = fmt.Errorf("its comment has the unknown word %.40q", word)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// pathValue returns the path in this sandbox that the value of a pathWord stands for.
func (im *importer) pathValue(value string) (string, error) {
	name, err := parsePath(value)
	if err != nil {
		return "", err
	}
	return im.pathOf(name[1:])
}

// pathOf returns the path in this sandbox that a member's name stands for.
func (im *importer) pathOf(name string) (string, error) {
	full, err := hostPath(name)
	if err != nil {
		return "", err
	}
	return im.placement.place(full)
}

func (im *importer) parseMember(h *tar.Header) (m *parsed, err error) {
	m = new(parsed)
	if err := im.parseWords(m, h.PAXRecords[commentKey]); err != nil {
		return nil, err
	}
	name := h.Name
	if h.Typeflag == tar.TypeDir {
		name = strings.TrimSuffix(name, "/")
	}
	if m.deleted {
		dir, last := path.Split(name)
		last, marked := strings.CutPrefix(last, whiteoutPrefix)
		if name = dir + last; !marked && m.Path == "" || h.Typeflag != tar.TypeReg || h.Size != 0 {
			return nil, fmt.Errorf("a deletion must be an empty file whose name starts with %s", whiteoutPrefix)
		}
	}
	if m.Path == "" {
		m.Path, err = im.pathOf(name)
	}
	if err != nil || m.deleted {
		return m, err
	}
	if m.edited {
		m.MovedFrom = m.Path
	}
	if h.Typeflag == tar.TypeLink {
		if m.LinkTo, err = im.pathOf(h.Linkname); err != nil {
			return nil, fmt.Errorf("it is a hard link to %.300q: %w", h.Linkname, err)
		}
		m.New = &Object{Attributes: cred.Attributes{Mode: unix.S_IFREG}}
		return m, nil
	}
	m.New, err = parseObject(h)
	return m, err
}

func parseObject(h *tar.Header) (*Object, error) {
	o := &Object{
		Attributes: cred.Attributes{UID: uint32(h.Uid), GID: uint32(h.Gid)}, Size: h.Size, Xattrs: map[string]string{},
		Mtime: unix.Timespec{Sec: h.ModTime.Unix(), Nsec: int64(h.ModTime.Nanosecond())},
	}
	for kind, flag := range tarTypes {
		if flag == h.Typeflag {
			o.Mode = kind | uint32(h.Mode&0o7777)
		}
	}
	switch {
	case o.Mode == 0:
		return nil, fmt.Errorf("its type is %q; only files, directories, links and FIFOs are allowed", h.Typeflag)
	case min(h.Uid, h.Gid) < 0 || max(h.Uid, h.Gid) >= math.MaxUint32:
		return nil, fmt.Errorf("its owner %d:%d is out of range", h.Uid, h.Gid)
	case o.Kind() == unix.S_IFLNK:
		if o.Mode, o.Target = unix.S_IFLNK|0o777, h.Linkname; o.Target == "" || len(o.Target) >= unix.PathMax {
			return nil, errors.New("it is a symlink whose target is empty or too long")
		}
	}
	for key, value := range h.PAXRecords {
		if name, ok := strings.CutPrefix(key, xattrPrefix); ok {
			o.Xattrs[unescapeXattr.Replace(name)] = value
		}
	}
	if !o.checkACLs() {
		return nil, errors.New("it has an ACL that is not valid")
	}
	return o, nil
}
