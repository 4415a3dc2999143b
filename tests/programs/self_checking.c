// Answers questions while a second thread counts. It exits with 0 only if its code is unchanged and
// it was sent no SIGCONT, and prints how many real-time signals it got.
#include "concurrency.h"
#include <stdatomic.h>
#include <string.h>

extern char __executable_start[], etext[];

volatile long counter;
static atomic_int continued, received;

static void note(int number, siginfo_t *info, void *context) {
  number == SIGCONT ? continued++ : received++;
}

OPAQUE void count(void) { counter++; }

static void *count_forever(void *unused) {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, NULL);
  for (;;) {
    count();
    usleep(20);
  }
  return NULL;
}

int main(void) {
  allow_attaching();
  handle(SIGCONT, note, SA_RESTART);
  handle(SIGRTMIN, note, SA_RESTART);
  size_t size = etext - __executable_start;
  char *code = memcpy(malloc(size), __executable_start, size);
  start_thread(count_forever, NULL);
  answer_questions();
  for (long before = counter; counter == before;)
    usleep(20);
  CHECK(memcmp(code, __executable_start, size) == 0);
  CHECK(continued == 0);
  printf("%d\n", received);
}
