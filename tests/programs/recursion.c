// Recursion far deeper than the 64 entries of a PT decoder's return stack.
#include "test.h"

static int descend_again(int depth);

OPAQUE static int descend(int depth) { return depth ? descend_again(depth - 1) ^ depth : 0; }
OPAQUE static int descend_again(int depth) { return depth ? descend(depth - 1) ^ depth : 0; }
OPAQUE static int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

int main(void) {
  region_begin(0);
  CHECK(descend(300) == 300);
  CHECK(fibonacci(10) == 55);
  region_end();
}
