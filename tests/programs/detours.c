// Makes a system call and takes a signal between two lines that a debugger can go back over.
#include <sys/syscall.h>

#include "test.h"

static volatile int handled;

static void on_signal(int number, siginfo_t *info, void *context) { handled++; }

int main(void) {
  handle(SIGUSR1, on_signal, 0);
  long pid = getpid();
  syscall(SYS_getppid);
  region_begin(0);
  syscall(SYS_getppid);
  syscall(SYS_kill, pid, SIGUSR1);
  region_end();
  CHECK(handled == 1);
}
