package syscalls

import (
	"golang.org/x/sys/unix"

	"github.com/bvisor/bvisor/notif"
)

// IPC is the state of the System V IPC and message queue calls.
type IPC struct{}

// Close releases what the calls hold.
func (*IPC) Close() {}

func ipcRows() []row {
	return []row{
		blocked(unix.ENOSYS, `shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl
			mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr`).inNamespaces(notif.Allow),
	}
}
