// Signals that arrive at once, when unblocked, inside sigsuspend, or are ignored.
#include "test.h"
#include <errno.h>

static volatile int handled;

static void count(int number, siginfo_t *info, void *context) {
  CHECK(number == SIGUSR1 && info->si_pid == getpid());
  const unsigned char *resume = (const unsigned char *)saved_registers(context)[REG_RIP];
  CHECK(resume[-2] == 0x0f && resume[-1] == 0x05); // just after a `syscall`
  handled++;
}

int main(void) {
  sigset_t blocked, original;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGUSR1);
  signal(SIGUSR2, SIG_IGN);

  region_begin(0);
  handle(SIGUSR1, count, 0);
  for (int before = 0; before < 9; before += 3) {
    raise(SIGUSR2);
    raise(SIGUSR1);
    sigprocmask(SIG_BLOCK, &blocked, &original);
    raise(SIGUSR1);
    CHECK(handled == before + 1);
    CHECK(sigsuspend(&original) == -1 && errno == EINTR);
    raise(SIGUSR1);
    CHECK(handled == before + 2);
    sigprocmask(SIG_SETMASK, &original, NULL);
    CHECK(handled == before + 3);
  }
  region_end();
}
