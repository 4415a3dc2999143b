// Eight threads vfork at once, three times each. Each child passes the checkpoint in the memory
// that it borrows, and then exits or calls exec.
#include "concurrency.h"
#include <sys/wait.h>

enum { THREADS = 8, CHILDREN = 3, STATUS = 7 };

static pthread_barrier_t barrier;

static void *spawn_children(void *path) {
  pthread_barrier_wait(&barrier);
  for (volatile int round = 0; round < CHILDREN; round++) {
    pid_t child = vfork();
    if (child == 0) {
      checkpoint();
      if (round % 2)
        execl(path, path, "child", NULL);
      _exit(STATUS);
    }
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    CHECK(WIFEXITED(status) && WEXITSTATUS(status) == STATUS);
  }
  return NULL;
}

int main(int argc, char **argv) {
  if (argc > 1)
    return STATUS;
  pthread_t threads[THREADS];
  pthread_barrier_init(&barrier, NULL, THREADS);
  for (int index = 0; index < THREADS; index++)
    threads[index] = start_thread(spawn_children, argv[0]);
  for (int index = 0; index < THREADS; index++)
    CHECK(pthread_join(threads[index], NULL) == 0);
  checkpoint();
}
