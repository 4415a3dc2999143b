// Leaves frames in the way that the argument names, a thousand times. `probe` is only ever called
// by `rounds`, and each function that a way has for itself is always at the same depth.
#include "test.h"
#include <setjmp.h>
#include <string.h>

enum { ROUNDS = 1000 };

// Keeps the call before it from being a tail call.
#define STAY() __asm__ volatile("")

extern "C" {

OPAQUE void probe(void) { STAY(); }
OPAQUE void landed(void) { STAY(); }

// The frame that is landed in is neither the innermost nor the outermost of its function.
static jmp_buf landing;

OPAQUE void jumper(int depth) {
  if (depth == 0)
    longjmp(landing, 1);
  if (depth != 3)
    jumper(depth - 1);
  else if (setjmp(landing) == 0)
    jumper(depth - 1);
  else
    landed();
  STAY();
}

struct Tidy {
  ~Tidy() { checkpoint(); }
};

OPAQUE void thrower(void) {
  Tidy tidy;
  throw 1;
}

OPAQUE void catcher(int depth) {
  if (depth == 0)
    thrower();
  else if (depth != 3)
    catcher(depth - 1);
  else
    try {
      catcher(depth - 1);
    } catch (int) {
      landed();
    }
  STAY();
}

#define TAIL_CALLS OPAQUE __attribute__((optimize("O2")))
TAIL_CALLS int odd(int n);
TAIL_CALLS int even(int n) { return n ? odd(n - 1) : getpid(); }
TAIL_CALLS int odd(int n) { return even(n - 1); }

// Two coroutines wait in the same call, at different depths, and are not resumed in turn.
static ucontext_t scheduler, coroutines[2];
static char stacks[2][64 * 1024];

OPAQUE void yield(int self) {
  CHECK(swapcontext(&coroutines[self], &scheduler) == 0);
  STAY();
}

OPAQUE void shallow_work(void) { STAY(); }
OPAQUE void deep_work(void) { STAY(); }

OPAQUE void shallow(void) {
  for (;; shallow_work())
    yield(0);
}

OPAQUE void deeper(void) {
  yield(1);
  deep_work();
  STAY();
}

OPAQUE void deep(void) {
  for (;;)
    deeper();
}

OPAQUE void create(int self, void (*function)(void)) {
  CHECK(getcontext(&coroutines[self]) == 0);
  coroutines[self].uc_stack = {.ss_sp = stacks[self], .ss_flags = 0, .ss_size = sizeof stacks[0]};
  makecontext(&coroutines[self], function, 0);
}

// Every other signal's handler does not return.
static sigjmp_buf escape;
static volatile int escapes;

OPAQUE void handler(int, siginfo_t *, void *) {
  landed();
  if (escapes)
    siglongjmp(escape, 1);
}

OPAQUE void interrupted(int round) {
  escapes = round % 2;
  if (sigsetjmp(escape, 1) == 0)
    raise(SIGUSR1);
}

OPAQUE void rounds(const char *way) {
  for (int round = 0; round < ROUNDS; round++) {
    if (strcmp(way, "longjmp") == 0)
      jumper(5);
    else if (strcmp(way, "throw") == 0)
      catcher(5);
    else if (strcmp(way, "tail") == 0)
      even(10);
    else if (strcmp(way, "swapcontext") == 0)
      CHECK(swapcontext(&scheduler, &coroutines[round % 3 == 0]) == 0);
    else
      interrupted(round);
    probe();
  }
}
}

int main(int argc, char **argv) {
  create(0, shallow);
  create(1, deep);
  handle(SIGUSR1, handler, 0);
  rounds(argv[1]);
  STAY();
}
