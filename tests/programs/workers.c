// As many threads as the argument says run side by side, each on a path of its own. All are still
// alive at workers_done, and their ids have been printed in order.
#include "test.h"
#include <pthread.h>
#include <sched.h>

enum { MAX_WORKERS = 16, ROUNDS = 10 };

static pthread_barrier_t barrier;
static pid_t tids[MAX_WORKERS];

OPAQUE static unsigned wander(unsigned value, int depth) {
  if (depth == 0)
    return value * 69069 + 1;
  return value >> 20 & 1 ? wander(value * 5, depth - 1) + 3 : ~wander(value * 9, depth - 1);
}

static void *work(void *argument) {
  int label = (intptr_t)argument;
  unsigned value = label * 0x9e3779b9;
  tids[label] = gettid();
  pthread_barrier_wait(&barrier);

  region_begin(label);
  for (int round = 0; round < ROUNDS; round++) {
    value = wander(value, 3 + label % 5);
    checkpoint();
    sched_yield();
  }
  region_end();

  pthread_barrier_wait(&barrier);
  pthread_barrier_wait(&barrier);
  return NULL;
}

int main(int argc, char **argv) {
  pthread_t threads[MAX_WORKERS];
  int count = atoi(argv[1]);
  CHECK(count <= MAX_WORKERS);
  // Binds the symbol now. Otherwise the dynamic linker would run in whichever worker came first.
  sched_yield();

  pthread_barrier_init(&barrier, NULL, count + 1);
  for (intptr_t label = 0; label < count; label++)
    CHECK(pthread_create(&threads[label], NULL, work, (void *)label) == 0);
  pthread_barrier_wait(&barrier);
  pthread_barrier_wait(&barrier);
  for (int label = 0; label < count; label++)
    dprintf(STDOUT_FILENO, "%d\n", tids[label]);
  workers_done();
  pthread_barrier_wait(&barrier);
  for (int label = 0; label < count; label++)
    CHECK(pthread_join(threads[label], NULL) == 0);
}
