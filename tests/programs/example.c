// The program of the protocol specification's examples. An argument picks something else to do.
#include <string.h>
#include <sys/wait.h>

#include "test.h"

char greeting[] = "hello";
volatile uint64_t counter;
// An example sets this to keep the program running.
volatile char spin;

static int echo_line(void) {
  char line[64];
  CHECK(fgets(line, sizeof line, stdin));
  return line[0];
}

int main(int argc, char **argv) {
  const char *task = argc > 1 ? argv[1] : "";
  if (!strcmp(task, "getenv")) return atoi(getenv(argv[2]));
  if (!strcmp(task, "print")) return write(atoi(argv[2]), greeting, 5) != 5;
  if (!strcmp(task, "read")) return echo_line();
  if (!strcmp(task, "raise")) return raise(SIGUSR1);
  if (!strcmp(task, "fork")) return fork() && wait(NULL) < 0;
  if (!strcmp(task, "exec")) return execl(argv[0], argv[0], NULL);
  counter++;
  checkpoint();
  while (spin) continue;
  return 0;
}
