// What every test program shares. A program checks its own results and exits with 0 if they hold.
#pragma once

#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#define CHECK(condition)                                                      \
  do {                                                                        \
    if (!(condition)) {                                                       \
      fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
      _exit(1);                                                               \
    }                                                                         \
  } while (0)

// Keeps a function, its calls and its arguments as written at every optimisation level.
#define OPAQUE __attribute__((noipa))

enum { PAGE = 4096 };

#ifdef __cplusplus
extern "C" {
#endif
// Between these two, a thread runs the same instructions every time. The label tells threads apart.
void region_begin(int label);
void region_end(void);

void checkpoint(void);
void workers_done(void);
#ifdef __cplusplus
}
#endif

static inline void handle(int number, void (*handler)(int, siginfo_t *, void *), int flags) {
  struct sigaction action = {};
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO | flags;
  CHECK(sigaction(number, &action, NULL) == 0);
}

// The general registers that a signal handler will return to.
static inline greg_t *saved_registers(void *context) {
  return ((ucontext_t *)context)->uc_mcontext.gregs;
}

// A writable page followed by one that faults.
static inline char *guarded_page(void) {
  char *pages = (char *)mmap(NULL, 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(pages != MAP_FAILED && mprotect(pages, PAGE, PROT_READ | PROT_WRITE) == 0);
  return pages;
}
