// Passes one marker again and again, in code that has already run, for a debugger to stop at.
#include "test.h"

OPAQUE static int collatz_steps(int n) {
  int steps = 0;
  for (; n != 1; steps++)
    n = n % 2 ? 3 * n + 1 : n / 2;
  return steps;
}

int main(void) {
  int total = 0;
  region_begin(0);
  for (int n = 1; n <= 12; n++) {
    total += collatz_steps(n);
    checkpoint();
    CHECK(getpid() > 0);
  }
  region_end();
  CHECK(total == 90);
}
