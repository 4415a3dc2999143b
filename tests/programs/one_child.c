// Once its input has ended, it makes a child with vfork, or with fork if it has an argument.
#include "concurrency.h"
#include <sys/wait.h>

int main(int argc, char **argv) {
  allow_attaching();
  answer_questions();
  pid_t child = argc > 1 ? fork() : vfork();
  if (child == 0)
    _exit(0);
  int status;
  CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
  workers_done();
}
