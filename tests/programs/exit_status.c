// Exits with the value of a variable that a debugger or a signal can change.
#include "test.h"

volatile int status = 3;

static void note(int number, siginfo_t *info, void *context) { status = number; }

OPAQUE int identity(int value) { return value; }

int main(int argc, char **argv) {
  handle(SIGUSR1, note, 0);
  if (argc > 1)
    raise(atoi(argv[1]));
  return identity(status);
}
