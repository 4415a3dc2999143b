// Makes calls without pause while a timer's handler checks that it runs on the thread's stack.
// Answers the first byte of input with a line, and ends some signals after the input does.
#include "test.h"
#include <poll.h>
#include <sys/prctl.h>
#include <sys/time.h>

static char *top;
static volatile int signals_left = 1000;

static void inspect(int number, siginfo_t *info, void *context) {
  CHECK((size_t)(top - (char *)saved_registers(context)[REG_RSP]) < 4 * PAGE);
  signals_left -= poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, 0);
}

OPAQUE static void leaf(void) {}

int main(void) {
  // Where Yama is on, only an ancestor may attach without this.
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  char byte;
  CHECK(read(STDIN_FILENO, &byte, 1) == 1 && write(STDOUT_FILENO, "spinning\n", 9) == 9);
  top = __builtin_frame_address(0);
  handle(SIGALRM, inspect, 0);
  CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL) == 0);
  while (signals_left > 0)
    leaf();
}
