// Returns through words that are not the thread's to write: one that is read-only, with SIGSEGV
// blocked, and one that another thread is returning through too.
#include "test.h"
#include <pthread.h>

extern char back[];
void return_through(void *const *word);
__asm__(".text; return_through: mov %rsp, %rax; mov %rdi, %rsp; ret\n"
        "back: mov %rax, %rsp; ret");

static void *shared = back;

static void *race(void *unused) {
  for (int round = 0; round < 2000000; round++) {
    return_through(&shared);
    CHECK(*(void *volatile *)&shared == back);
  }
  return NULL;
}

static void ignore(int number, siginfo_t *info, void *context) {}

int main(void) {
  sigset_t mask;
  sigemptyset(&mask), sigaddset(&mask, SIGSEGV);
  handle(SIGSEGV, ignore, 0);
  CHECK(sigprocmask(SIG_BLOCK, &mask, NULL) == 0);

  void **read_only = (void **)guarded_page();
  *read_only = back;
  CHECK(mprotect(read_only, PAGE, PROT_READ) == 0);
  return_through(read_only);

  struct sigaction action;
  CHECK(sigprocmask(SIG_BLOCK, NULL, &mask) == 0 && sigismember(&mask, SIGSEGV));
  CHECK(sigaction(SIGSEGV, NULL, &action) == 0 && action.sa_sigaction == ignore);

  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, race, NULL) == 0);
  race(NULL);
  CHECK(pthread_join(thread, NULL) == 0);
}
