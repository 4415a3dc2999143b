// An instruction that faults, is repaired and runs again shows once, after the handler.
#include "test.h"

static char *guard;
static volatile int faults;

static void unprotect(int number, siginfo_t *info, void *context) {
  CHECK(info->si_addr == guard && mprotect(guard, PAGE, PROT_READ | PROT_WRITE) == 0);
  faults++;
}

int main(void) {
  guard = guarded_page() + PAGE;
  handle(SIGSEGV, unprotect, 0);
  region_begin(0);
  *(volatile char *)guard = 1;
  CHECK(mprotect(guard, PAGE, PROT_NONE) == 0);

  // This one faults when it is half done.
  char *cursor = guard - 20;
  long count = 40;
  __asm__ volatile("rep stosb" : "+D"(cursor), "+c"(count) : "a"(7) : "memory");
  region_end();
  CHECK(faults == 2 && guard[19] == 7 && guard[20] == 0);
}
