// One thread computes and checks itself without pause while another waits in read. The first
// answers each byte of input with a line, which proves that both run. End of input ends them.
#include "test.h"
#include <pthread.h>
#include <stdatomic.h>
#include <sys/prctl.h>

static atomic_int questions, finished;

OPAQUE static long triangle(long n) { return n ? triangle(n - 1) + n : 0; }

static void *spin(void *unused) {
  long (*volatile function)(long) = triangle;
  for (long round = 0; !finished; round++) {
    long n = round % 7;
    CHECK(function(n) == n * (n + 1) / 2);
    if (questions) {
      questions--;
      checkpoint();
      CHECK(write(STDOUT_FILENO, "spinning\n", 9) == 9);
    }
  }
  return NULL;
}

int main(void) {
  // Where Yama is on, only an ancestor may attach without this.
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, spin, NULL) == 0);
  char byte;
  ssize_t count;
  while ((count = read(STDIN_FILENO, &byte, 1)) == 1)
    questions++;
  CHECK(count == 0);
  finished = 1;
  CHECK(pthread_join(thread, NULL) == 0);
}
