package mcptools

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/bvisor/bvisor"
	"github.com/bvisor/bvisor/internal/inside"
)

// maxEdited is the largest file that can be edited, before and afterwards.
const maxEdited = 16 << 20

func (t tools) addEditingTools(server *mcp.Server) {
	addWithImages(server, "view_file", true, t.viewFile, fmt.Sprintf("Show lines of a text file, each after its number and a tab, "+
		"or show a PNG, JPEG, GIF or WebP image. Text is cut to %d KiB, and says so when it is.", maxText>>10))
	add(server, "edit_file", false, holding(t.files, t.editFile), "Replace exact text in a file. It must occur exactly once, "+
		"unless replace_all is set. Otherwise nothing changes.")
}

type editInput struct {
	Path       string `json:"path"`
	OldText    string `json:"old_text" jsonschema:"the text to replace, with its exact whitespace and without line numbers"`
	NewText    string `json:"new_text" jsonschema:"what to put in its place"`
	ReplaceAll bool   `json:"replace_all,omitempty" jsonschema:"replace every occurrence"`
}

func (t tools) editFile(_ context.Context, in editInput) (string, error) {
	if in.OldText == "" {
		return "", errors.New("old_text is empty; use write_file to make a file")
	}
	before, err := t.sb.ReadFileWith(in.Path, bvisor.ReadOptions{MaxSize: maxEdited})
	if err != nil {
		return "", err
	}
	old, replacement := []byte(in.OldText), []byte(in.NewText)
	first, last, count := bytes.Index(before, old), bytes.LastIndex(before, old), bytes.Count(before, old)
	line := func(at int) int { return 1 + bytes.Count(before[:at], []byte("\n")) }
	switch {
	case count == 0 && bytes.Contains(bytes.ReplaceAll(before, []byte("\r\n"), []byte("\n")), old):
		return "", errors.New(`old_text is not in the file, whose lines end in "\r\n"; end them so in old_text and new_text`)
	case count == 0:
		return "", errors.New("old_text is not in the file; it must match exactly, with its whitespace")
	case first != last && !in.ReplaceAll:
		return "", fmt.Errorf("old_text occurs more than once, first at line %d and last at line %d; give more of the text around it, or set replace_all",
			line(first), line(last))
	case len(before)+count*(len(replacement)-len(old)) > maxEdited:
		return "", fmt.Errorf("the file would be larger than %d MiB", maxEdited>>20)
	}
	if err := t.replaceContents(in.Path, before, bytes.ReplaceAll(before, old, replacement)); err != nil {
		return "", err
	}
	if count == 1 {
		return fmt.Sprintf("replaced the text at line %d", line(first)), nil
	}
	return fmt.Sprintf("replaced the text %d times, first at line %d", count, line(first)), nil
}

// replaceContents writes in place, which keeps the file's mode and links. It asks for the room first, so that a full
// disk leaves the file as it was.
func (t tools) replaceContents(name string, before, after []byte) error {
	if !inside.Tree(t.sb).Room(int64(max(len(before), len(after)))) {
		return fmt.Errorf("nothing was changed: %w", syscall.ENOSPC)
	}
	err := t.sb.WriteFile(name, after, 0o644)
	if errors.Is(err, syscall.ENOSPC) { // a guest has taken the room, or a shared path has none
		err = errors.Join(err, t.sb.WriteFile(name, before, 0o644))
	}
	return err
}
