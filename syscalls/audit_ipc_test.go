package syscalls

// Each takes the object's id, and the control calls their command, in a register.
func init() {
	audited = append(audited, "shmat", "shmctl", "semop", "semtimedop", "semctl", "msgsnd", "msgrcv", "msgctl")
}
