// Calls that never return, followed by returns that match older calls.
#include "test.h"
#include <setjmp.h>

static jmp_buf landing;

OPAQUE static int dive(int depth, int value) {
  if (depth == 0 && value != 0)
    longjmp(landing, value);
  return depth ? dive(depth - 1, value) ^ depth : 0;
}

OPAQUE static int leaps_back(int depth) {
  if (setjmp(landing))
    return 1;
  dive(depth, 1);
  return 0;
}

int main(void) {
  region_begin(0);
  for (int depth = 0; depth < 100; depth += 19)
    CHECK(leaps_back(depth));
  region_end();
}
