// The leader exits after as many microseconds as the argument says. The thread that outlives it
// answers questions, and then exits with 7.
#include "concurrency.h"
#include <sys/syscall.h>

static void *outlive(void *leader) {
  CHECK(write(STDOUT_FILENO, "started\n", 8) == 8);
  CHECK(pthread_join((pthread_t)leader, NULL) == 0);
  answer_questions();
  exit(7);
}

int main(int argc, char **argv) {
  allow_attaching();
  start_thread(outlive, (void *)pthread_self());
  usleep(atoi(argv[1]));
  region_end();
  syscall(SYS_exit, 0);
}
