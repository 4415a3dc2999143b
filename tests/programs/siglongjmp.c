// A handler that leaves without sigreturn.
#include "test.h"
#include <setjmp.h>

static sigjmp_buf landing;

static void leave(int number, siginfo_t *info, void *context) { siglongjmp(landing, 1); }

OPAQUE static int is_interrupted(void) {
  if (sigsetjmp(landing, 1))
    return 1;
  raise(SIGUSR1);
  return 0;
}

int main(void) {
  handle(SIGUSR1, leave, 0);
  region_begin(0);
  for (int i = 0; i < 4; i++)
    CHECK(is_interrupted());
  region_end();
}
