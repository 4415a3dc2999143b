// The unwinder reads return addresses from the stack, so they must be the original ones.
#include "test.h"

static int destroyed;

struct Counted {
  ~Counted() { destroyed++; }
};

OPAQUE static void throws(int value) {
  Counted counted;
  throw value;
}

OPAQUE static int catches(int value) {
  try {
    throws(value);
  } catch (int caught) {
    return caught;
  }
  return 0;
}

int main() {
  // The first throw sorts the unwind tables of a static program, which is too long to step.
  CHECK(catches(1) == 1);
  region_begin(0);
  CHECK(catches(2) == 2);
  region_end();
  CHECK(destroyed == 2);
}
