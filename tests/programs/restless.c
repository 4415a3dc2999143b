// Starts threads and children and takes signals without pause, while the leader answers questions.
// A thread or child that meets a breakpoint with no debugger to catch it says so.
#include "concurrency.h"
#include <sys/wait.h>

static void complain(int number, siginfo_t *info, void *context) {
  CHECK(write(STDOUT_FILENO, "trapped\n", 8) == 8);
  _exit(1);
}

static void nothing(int number, siginfo_t *info, void *context) {}

static void *take_signal(void *unused) {
  raise(SIGUSR1);
  return NULL;
}

static void *start_threads(void *unused) {
  for (;;) {
    CHECK(pthread_join(start_thread(take_signal, NULL), NULL) == 0);
    region_end();
  }
  return NULL;
}

static void *start_children(void *unused) {
  for (volatile int round = 0;; round++) {
    pid_t child = round % 4 ? fork() : vfork();
    if (child == 0) {
      region_end();
      _exit(0);
    }
    CHECK(child > 0 && waitpid(child, NULL, 0) == child);
  }
  return NULL;
}

int main(void) {
  allow_attaching();
  handle(SIGTRAP, complain, 0);
  handle(SIGUSR1, nothing, SA_RESTART);
  start_thread(start_threads, NULL);
  start_thread(start_children, NULL);
  answer_questions();
  _exit(0);
}
