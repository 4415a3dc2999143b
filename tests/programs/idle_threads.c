// Starts as many threads as the argument says, which only wait.
#include "concurrency.h"

static pthread_barrier_t barrier;

static void *idle(void *unused) {
  pthread_barrier_wait(&barrier);
  pause();
  return NULL;
}

int main(int argc, char **argv) {
  int count = atoi(argv[1]);
  pthread_barrier_init(&barrier, NULL, count + 1);
  for (int index = 0; index < count; index++)
    start_thread(idle, NULL);
  pthread_barrier_wait(&barrier);
  checkpoint();
  usleep(20 * 1000);
  workers_done();
}
