// A program with its own use for GS, set both before and during the region.
#include "test.h"
#include <asm/prctl.h>
#include <sys/syscall.h>

struct block {
  long value;
  long (*function)(void);
};

static long answer(void) { return 42; }

OPAQUE static void use(struct block *block) {
  volatile struct block __seg_gs *through_gs = 0;
  struct block *base;
  CHECK(syscall(SYS_arch_prctl, ARCH_GET_GS, &base) == 0 && base == block);
  for (int i = 0; i < 3; i++) {
    long before = block->value;
    __asm__ volatile("mov $8, %%r11d; add %%r11, %%gs:-8(%%r11)" ::: "r11", "memory");
    CHECK(block->value == before + 8 && through_gs->value == block->value);
    CHECK(through_gs->function() == 42);
  }
}

int main(void) {
  static struct block first = {100, answer}, second = {200, answer};
  CHECK(syscall(SYS_arch_prctl, ARCH_SET_GS, &first) == 0);
  region_begin(0);
  use(&first);
  CHECK(syscall(SYS_arch_prctl, ARCH_SET_GS, &second) == 0);
  use(&second);
  region_end();
  use(&second);
}
