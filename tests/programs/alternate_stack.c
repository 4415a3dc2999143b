// A handler on its own stack, entered while the ordinary stack pointer is unusable.
#include "test.h"

static char stack[128 * 1024];
static volatile int handled;

static void skip_push(int number, siginfo_t *info, void *context) {
  char *frame = __builtin_frame_address(0);
  CHECK(frame > stack && frame < stack + sizeof stack);
  CHECK(saved_registers(context)[REG_RSP] == 16);
  saved_registers(context)[REG_RIP] += 1;
  handled++;
}

int main(void) {
  region_begin(0);
  CHECK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL) == 0);
  handle(SIGSEGV, skip_push, SA_ONSTACK);
  for (int i = 0; i < 3; i++)
    __asm__ volatile("mov %%rsp, %%rbx; mov $16, %%esp; push %%rax; mov %%rbx, %%rsp" ::: "rbx");
  region_end();
  CHECK(handled == 3);
}
