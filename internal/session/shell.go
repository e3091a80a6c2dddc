package session

import (
	"fmt"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// Shell is the language of bash, or of a POSIX shell.
//
// The shell is interactive, though it has no terminal. Only such a shell goes back to reading commands after SIGINT,
// a syntax error or an unset variable. The backslashes in the requests keep a script's aliases out of them.
func Shell(program string) Language {
	if path.Base(program) == "bash" {
		return shell{program, true, 57, 58, 59}
	}
	return shell{program, false, 7, 8, 9} // all that POSIX promises is 0 to 9
}

type shell struct {
	program string
	bash    bool
	// These are the descriptors on which the shell keeps the pipes between scripts.
	stdout, stderr, replies int
}

func (s shell) command() (args, env []string) {
	if !s.bash {
		return []string{s.program, "-i", "+m"}, nil
	}
	return []string{s.program, "--norc", "--noprofile", "--noediting", "-i", "+m", "+H", "+o", "history"}, []string{"HISTFILE=/dev/null"}
}

// Bash carries on after SIGINT unless the program that it waits for dies of it too. A trap runs once that program has
// gone, so SIGWINCH's raises SIGINT again. No other signal will do, since only this one lets bash's read of its input
// restart. If a trap raises SIGINT after that read has failed, bash runs what is left in its buffer, and then crashes.
//
// Under "set -e" a failure would end the shell. ERR's trap runs just before that, and ends only the script.
const (
	anySetUp  = `trap '{ \trap - INT; \kill -INT $$; } 2>/dev/null' WINCH; __bvisor_return() { return "$1"; }; unset MAILCHECK`
	bashSetUp = `; unset HISTFILE; set -E; trap '{ __bvisor_failed=$?; if [[ $- == *e* && $BASHPID == $$ ]]; ` +
		`then \trap - INT; \kill -INT $$; else \unset __bvisor_failed; fi; } 2>/dev/null' ERR`
)

func (s shell) setUp(id uint64) string {
	text := anySetUp
	if s.bash {
		text += bashSetUp
	}
	// The first echo ends the line of the prompt.
	return fmt.Sprintf("exec %d>&1 1<>/dev/null 2>&1; %s; echo >&%[1]d; %[3]s", s.replies, text, s.reply(id, "0"))
}

func (s shell) reply(id uint64, status string) string {
	return fmt.Sprintf("\\command echo %d %s >&%d\n", id, status, s.replies)
}

func (s shell) holder([]byte) []string { return []string{s.program, "-c", "read -r line"} }

func (s shell) attach(id uint64, pid int) string {
	return fmt.Sprintf("\\command exec %d>>/proc/%d/fd/1 %d>>/proc/%[2]d/fd/2 && \\:; %[4]s", s.stdout, pid, s.stderr, s.reply(id, "$?"))
}

func (s shell) run(id uint64, script string, merge bool, last int) (request, rest string) {
	stderr := s.stderr
	if merge {
		stderr = s.stdout
	}
	// The shell's own standard output is /dev/null, which becomes the script's input.
	eval := func(word string) string {
		return fmt.Sprintf(`__bvisor_return %d && \:; \eval %s <&1 >&%d 2>&%d %d>&- %d>&- %d>&-`,
			last, word, s.stdout, stderr, s.stdout, s.stderr, s.replies)
	}
	accept := strings.TrimSuffix(s.reply(id, "0"), "\n")
	// Under "set -e" the next script's syntax error would end the shell. After an error, dash drops a line of its input.
	rest = "\n" + s.reply(id+1, "${__bvisor_failed-$?}") + "\\set +e\n"
	if !s.bash {
		return accept + "; " + eval(quote(script)) + "\n", rest
	}
	// After an unclosed "$(", bash 5.2 writes outside its stack of quotes, until another syntax error resets that.
	rest += `\eval \) || \:` + "\n"
	// In a sourced file, bash does not announce each background job.
	return fmt.Sprintf(`__bvisor_script=%s; \export -n __bvisor_script; \unset __bvisor_failed; %s; \. /proc/self/fd/56 56<<<%s`+"\n",
		quote(script), accept, quote(eval(`"$__bvisor_script"`)+" 56<&-")), rest
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// A trap that is pending runs around the empty command, and so before the reply.
func (s shell) ping(id uint64) string { return "\n\\:\n\n" + s.reply(id, "0") }

// SIGINT stops an expansion before its command can run with half of its arguments.
func (shell) signals(insist bool) []unix.Signal {
	if insist {
		return []unix.Signal{unix.SIGINT, unix.SIGWINCH}
	}
	return []unix.Signal{unix.SIGINT}
}

func (shell) maxReply() int { return 64 << 10 }
