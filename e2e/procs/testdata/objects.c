// objects make KEY               makes one object of each kind, and prints the ids
// objects reach KEY SHM SEM MSG  prints each way in which those can be reached; the last removes them
// objects hoard KEY              prints how many of each it can make, up to a bound
#include <fcntl.h>
#include <mqueue.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>

#define REACH(call) if ((long)(call) != -1) puts(#call)
#define HOARD(bound, make, release)                          \
  for (n = 0; n < bound && (ids[n] = (make)) != -1;) n++;    \
  for (printf("%d\n", n); n--;) release

static mqd_t unlinked(const char *name, struct mq_attr *attr) {
  mqd_t queue = mq_open(name, O_RDWR | O_CREAT | O_EXCL, 0600, attr);
  return queue == -1 || mq_unlink(name) ? -1 : queue;
}

int main(int argc, char **argv) {
  char name[64];
  key_t key = argc > 2 ? atoi(argv[2]) : 0;
  snprintf(name, sizeof name, "/test-%d", key);
  struct mq_attr small = {.mq_maxmsg = 1, .mq_msgsize = 1};
  if (!strcmp(argv[1], "make")) {
    int flags = IPC_CREAT | IPC_EXCL | 0666;
    printf("%d %d %d\n", shmget(key, 4096, flags), semget(key, 1, flags), msgget(key, flags));
    return mq_open(name, O_RDWR | O_CREAT | O_EXCL, 0666, &small) == -1;
  }
  if (!strcmp(argv[1], "hoard")) {
    int n, ids[300];
    HOARD(300, shmget(IPC_PRIVATE, 1, 0600), shmctl(ids[n], IPC_RMID, NULL));
    HOARD(10, shmget(IPC_PRIVATE, 100 << 20, 0600), shmctl(ids[n], IPC_RMID, NULL));
    HOARD(10, semget(IPC_PRIVATE, 16000, 0600), semctl(ids[n], 0, IPC_RMID));
    HOARD(150, msgget(IPC_PRIVATE, 0600), msgctl(ids[n], IPC_RMID, NULL));
    HOARD(40, unlinked(name, &small), mq_close(ids[n]));
    return 0;
  }
  int shm = atoi(argv[3]), sem = atoi(argv[4]), msg = atoi(argv[5]), index = 0x7fff;
  long buf[32] = {1};
  struct sembuf up = {0, 1, 0};
  REACH(msgsnd(msg, buf, 1, IPC_NOWAIT));
  REACH(msgrcv(msg, buf, 1, 0, IPC_NOWAIT));
  REACH(semop(sem, &up, 1));
  REACH(semtimedop(sem, &up, 1, NULL));
  REACH(semctl(sem, 0, GETVAL));
  REACH(semctl(sem, 0, SETVAL, 3));
  REACH(shmat(shm, NULL, 0));
  REACH(shmctl(shm, SHM_UNLOCK, NULL));
  REACH(shmget(key, 0, 0));
  REACH(semget(key, 0, 0));
  REACH(msgget(key, 0));
  REACH(shmctl(shm & index, SHM_STAT, (void *)buf));
  REACH(shmctl(shm & index, SHM_STAT_ANY, (void *)buf));
  REACH(semctl(sem & index, 0, SEM_STAT, buf));
  REACH(semctl(sem & index, 0, SEM_STAT_ANY, buf));
  REACH(msgctl(msg & index, MSG_STAT, (void *)buf));
  REACH(msgctl(msg & index, MSG_STAT_ANY, (void *)buf));
  REACH(shmctl(shm, IPC_STAT, (void *)buf));
  REACH(shmctl(shm, IPC_SET, (void *)buf));
  REACH(semctl(sem, 0, IPC_STAT, buf));
  REACH(msgctl(msg, IPC_STAT, (void *)buf));
  REACH(mq_open(name, O_RDWR));
  REACH(mq_unlink(name));
  REACH(shmctl(shm, IPC_RMID, NULL));
  REACH(semctl(sem, 0, IPC_RMID));
  REACH(msgctl(msg, IPC_RMID, NULL));
  return 0;
}
