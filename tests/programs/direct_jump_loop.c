// A loop of direct jumps makes no PT packet of itself, yet the trace must count its iterations.
#include "test.h"

static void leave_loop(int number, siginfo_t *info, void *context) {
  saved_registers(context)[REG_RIP] = saved_registers(context)[REG_RDX];
}

int main(void) {
  char *page = guarded_page(), *cursor = page;
  handle(SIGSEGV, leave_loop, 0);
  region_begin(0);
  __asm__ volatile("   lea 3f(%%rip), %%rdx\n"
                   "1: add $16, %0\n"
                   "   jmp 2f\n"
                   "   hlt\n"
                   "2: movb $1, (%0)\n"
                   "   jmp 1b\n"
                   "3:"
                   : "+r"(cursor)
                   :
                   : "rdx", "memory");
  region_end();
  CHECK(cursor == page + PAGE);
}
