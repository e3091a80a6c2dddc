package syscalls

func init() {
	// Each takes the object's id, and the control calls their command, in a register.
	audited = append(audited, "shmat", "shmctl", "semop", "semtimedop", "semctl", "msgsnd", "msgrcv", "msgctl")
	// No descriptor that a guest can hold stands for a process outside the sandbox.
	audited = append(audited, "pidfd_send_signal")
}
