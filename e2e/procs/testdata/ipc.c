// Uses each kind of IPC object and prints what happens, for comparison with a
// native run. argv[1] is an unused key.
#include <errno.h>
#include <fcntl.h>
#include <mqueue.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

static void report(const char *what, long result) {
  printf("%s: %s\n", what, result == -1 ? strerrorname_np(errno) : "ok");
}
#define TRY(call) report(#call, (long)(call))
#define SHOW(value) printf("%s = %ld\n", #value, (long)(value))
#define CHILD(body) if (fork() == 0) { body; _exit(0); }

static void nothing(int sig) {}

static void memory(key_t key) {
  struct shmid_ds ds;
  TRY(shmget(key, 100, 0));
  TRY(shmget(key, 0, IPC_CREAT | 0600));
  int id = shmget(key, 5000, IPC_CREAT | 0640);
  TRY(shmget(key, 5000, IPC_CREAT | IPC_EXCL | 0600));
  TRY(shmget(key, 5001, 0));
  SHOW(shmget(key, 0, 0) == id);
  char *shared = shmat(id, NULL, 0);
  CHILD(strcpy(shmat(shmget(key, 0, 0), NULL, 0), "from the child"));
  wait(NULL);
  puts(shared);
  TRY(shmctl(id, IPC_STAT, &ds));
  SHOW(ds.shm_perm.__key == key && ds.shm_cpid == getpid() && ds.shm_perm.uid == getuid() && ds.shm_perm.cuid == getuid());
  SHOW(ds.shm_perm.mode); SHOW(ds.shm_segsz); SHOW(ds.shm_nattch);
  ds.shm_perm.mode = 0666;
  TRY(shmctl(id, IPC_SET, &ds));
  TRY(shmctl(id, IPC_STAT, (void *)8));
  TRY(shmctl(id, 99, &ds));
  TRY(shmctl(-1, IPC_STAT, &ds));

  // A removed segment loses its key, and lasts while it is attached.
  TRY(shmctl(id, IPC_RMID, NULL));
  TRY(shmget(key, 0, 0));
  TRY(shmctl(id, IPC_STAT, &ds));
  SHOW(ds.shm_perm.mode); SHOW(ds.shm_perm.__key);
  char *again = shmat(id, NULL, SHM_RDONLY);
  puts(again);
  TRY(shmdt(again) | shmdt(shared));
  TRY(shmat(id, NULL, 0));
}

static void semaphores(key_t key) {
  struct semid_ds ds;
  unsigned short values[3] = {0, 2, 3};
  TRY(semget(key, -1, IPC_CREAT | 0600));
  TRY(semget(key, 0, IPC_CREAT | 0600));
  int id = semget(key, 3, IPC_CREAT | 0600);
  TRY(semget(key, 4, 0));
  TRY(semctl(id, 0, SETALL, values));
  SHOW(semctl(id, 2, GETVAL));
  struct sembuf down = {0, -1, 0}, up = {0, 1, 0}, undone = {1, 5, SEM_UNDO};
  TRY(semtimedop(id, &down, 1, &(struct timespec){0, 1000}));
  CHILD(while (semctl(id, 0, GETNCNT) == 0) usleep(1000); semop(id, &undone, 1); semop(id, &up, 1));
  TRY(semop(id, &down, 1));
  wait(NULL);
  SHOW(semctl(id, 1, GETVAL));
  SHOW(semctl(id, 0, GETPID) == getpid());
  ualarm(20000, 20000);
  int interrupted = semop(id, &down, 1);
  ualarm(0, 0);
  TRY(interrupted);
  TRY(semctl(id, 0, IPC_STAT, &ds));
  SHOW(ds.sem_nsems); SHOW(ds.sem_perm.__key == key);
  TRY(semctl(id, 0, IPC_RMID));
  TRY(semop(id, &up, 1));
  TRY(semget(key, 0, 0));
}

static void messages(key_t key) {
  struct msqid_ds ds;
  struct { long type; char text[8]; } m = {7, "seven"};
  int id = msgget(key, IPC_CREAT | 0600);
  CHILD(msgsnd(msgget(key, 0), &m, sizeof m.text, 0); msgsnd(id, &m, 3, 0));
  SHOW(msgrcv(id, &m, sizeof m.text, 7, 0));
  wait(NULL);
  TRY(msgctl(id, IPC_STAT, &ds));
  SHOW(ds.msg_qnum); SHOW(ds.msg_cbytes); SHOW(ds.msg_lrpid == getpid());
  ds.msg_qbytes = 4;
  TRY(msgctl(id, IPC_SET, &ds));
  TRY(msgsnd(id, &m, sizeof m.text, IPC_NOWAIT));
  ualarm(20000, 20000);
  int interrupted = msgrcv(id, &m, sizeof m.text, 8, 0);
  ualarm(0, 0);
  TRY(interrupted);
  TRY(msgctl(id, IPC_RMID, NULL));
  TRY(msgsnd(id, &m, 1, 0));
}

static void posix(const char *name) {
  struct mq_attr attr = {.mq_maxmsg = 2, .mq_msgsize = 16};
  char text[16];
  unsigned priority;
  TRY(mq_open(name, O_RDONLY));
  TRY(mq_open("/a/b", O_RDWR | O_CREAT, 0600, NULL));
  TRY(mq_open(name, O_RDWR | O_CREAT, 0600, &(struct mq_attr){0}));
  mqd_t queue = mq_open(name, O_RDONLY | O_CREAT | O_NONBLOCK, 0600, &attr);
  TRY(mq_open(name, O_RDWR | O_CREAT | O_EXCL, 0600, NULL));
  SHOW(fcntl(queue, F_GETFD));
  TRY(mq_send(queue, "x", 1, 0));
  TRY(mq_receive(queue, text, sizeof text, NULL));

  sigset_t arrival;
  sigemptyset(&arrival);
  sigaddset(&arrival, SIGUSR1);
  sigprocmask(SIG_BLOCK, &arrival, NULL);
  TRY(mq_notify(queue, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1}));
  CHILD(mqd_t other = mq_open(name, O_WRONLY); mq_send(other, "low", 4, 1); mq_send(other, "high", 5, 9));
  wait(NULL);
  SHOW(sigtimedwait(&arrival, NULL, &(struct timespec){5}));

  TRY(mq_unlink(name));
  TRY(mq_unlink(name));
  TRY(mq_getattr(queue, &attr));
  SHOW(attr.mq_curmsgs); SHOW(attr.mq_maxmsg); SHOW(attr.mq_flags);
  SHOW(mq_receive(queue, text, sizeof text, &priority)); SHOW(priority);
}

int main(int argc, char **argv) {
  char name[64];
  snprintf(name, sizeof name, "/test-%s", argv[1]);
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = nothing, .sa_flags = SA_RESTART}, NULL);
  memory(atoi(argv[1]));
  semaphores(atoi(argv[1]));
  messages(atoi(argv[1]));
  posix(name);
  return 0;
}
