// Threads pass places that a test sets conditional breakpoints on: conditional THREADS LAPS.
#include <pthread.h>

#include "test.h"

static long laps;
volatile long total;

// The first instruction of one can be carried out by the server, and that of the other cannot.
__asm__(".pushsection .text\n .globl simple, atomic\n"
        ".type simple, @function\n .type atomic, @function\n"
        "simple: lea 1(%rdi), %rax\n ret\n"
        "atomic: lock incq total(%rip)\n ret\n .popsection");
long simple(long lap), atomic(long lap);

static void *run(void *unused) {
  for (long lap = 0; lap < laps; lap++) {
    CHECK(simple(lap) == lap + 1);
    atomic(lap);
  }
  return unused;
}

int main(int argc, char **argv) {
  int count = atoi(argv[1]);
  laps = atol(argv[2]);
  pthread_t threads[count];
  for (int i = 1; i < count; i++) CHECK(pthread_create(&threads[i], NULL, run, NULL) == 0);
  run(NULL);
  for (int i = 1; i < count; i++) CHECK(pthread_join(threads[i], NULL) == 0);
  CHECK(total == count * laps);
}
