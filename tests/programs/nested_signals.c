// A handler interrupted in its middle, and one interrupted before its first instruction.
#include "test.h"
#include <string.h>

static char order[16];
static volatile int length;

static void inner(int number, siginfo_t *info, void *context) { order[length++] = 'i'; }

static void outer(int number, siginfo_t *info, void *context) {
  order[length++] = '(';
  raise(SIGUSR2);
  order[length++] = ')';
}

int main(void) {
  sigset_t both;
  sigemptyset(&both);
  sigaddset(&both, SIGUSR1);
  sigaddset(&both, SIGUSR2);
  handle(SIGUSR1, outer, 0);
  handle(SIGUSR2, inner, 0);

  region_begin(0);
  raise(SIGUSR1);
  // With both pending, the kernel stacks the second frame on the first.
  sigprocmask(SIG_BLOCK, &both, NULL);
  raise(SIGUSR1);
  raise(SIGUSR2);
  sigprocmask(SIG_UNBLOCK, &both, NULL);
  region_end();
  CHECK(strcmp(order, "(i)i(i)") == 0);
}
