// Returns that match a call on another stack.
#include "test.h"

enum { COROUTINES = 2, TURNS = 6 };

static ucontext_t scheduler, coroutines[COROUTINES];
static char stacks[COROUTINES][64 * 1024];
static int yielded, finished;

OPAQUE static void yield(int self, int value) {
  yielded = value;
  CHECK(swapcontext(&coroutines[self], &scheduler) == 0);
}

static void generate(int self) {
  for (int turn = 0; turn < TURNS; turn++)
    yield(self, turn * COROUTINES + self);
  finished++;
}

OPAQUE static void create(int self) {
  ucontext_t *context = &coroutines[self];
  CHECK(getcontext(context) == 0);
  context->uc_stack = (stack_t){.ss_sp = stacks[self], .ss_size = sizeof stacks[self]};
  context->uc_link = &scheduler;
  makecontext(context, (void (*)(void))generate, 1, self);
}

int main(void) {
  region_begin(0);
  for (int i = 0; i < COROUTINES; i++)
    create(i);
  for (int i = 0; finished < COROUTINES; i++) {
    CHECK(swapcontext(&scheduler, &coroutines[i % COROUTINES]) == 0);
    CHECK(finished || yielded == i);
  }
  region_end();
}
