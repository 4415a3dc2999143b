// Copies its input to its output, reads the clock through the vdso, and then ends as the argument
// says. A worker thread is gone by then.
#include "test.h"
#include <pthread.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>

OPAQUE static void store(volatile int *place) {
  *place = 1; // the fault
}

OPAQUE static void prepare(void) { checkpoint(); }

OPAQUE static void *doomed(void *place) {
  prepare();
  store(place);
  return NULL;
}

OPAQUE static void *short_lived(void *unused) {
  prctl(PR_SET_NAME, "a\"b\\\n\033[31m");
  prepare();
  return NULL;
}

static void run_thread(void *(*function)(void *)) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, function, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

int main(int argc, char **argv) {
  for (char byte; read(STDIN_FILENO, &byte, 1) == 1;)
    CHECK(write(STDOUT_FILENO, &byte, 1) == 1);
  struct timespec now;
  CHECK(clock_gettime(CLOCK_MONOTONIC_COARSE, &now) == 0);
  run_thread(short_lived);
  if (strcmp(argv[1], "crash") == 0)
    doomed(NULL);
  if (strcmp(argv[1], "crash-in-thread") == 0)
    run_thread(doomed);
  return atoi(argv[1]);
}
