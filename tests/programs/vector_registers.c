// Fills the vector, mask and x87 registers, passes the checkpoint, and stores them all again. With
// an argument, it leaves them in their initial state instead, which XSAVE does not store.
#include "test.h"

#ifdef __x86_64__
#define NARROW "0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15"
#define WIDE NARROW ",16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31"
#else
#define NARROW "0,1,2,3,4,5,6,7"
#define WIDE NARROW
#endif
#define MASKS "0,1,2,3,4,5,6,7"

// Register n has the 64 bytes at 64 * n, and the masks follow as registers 32 to 39.
unsigned char loaded[40 * 64], stored[40 * 64];
unsigned char x87_before[28], x87_after[108];
unsigned mxcsr_after;

#define EACH(numbers, instruction, buffer) \
  __asm__ volatile(".irp n," numbers "\n" instruction "\n.endr" ::"r"(buffer) : "memory")

int main(int argc, char **argv) {
  int avx = __builtin_cpu_supports("avx"), avx512 = __builtin_cpu_supports("avx512bw");
  for (int index = 0; index < sizeof loaded; index++)
    loaded[index] = index * 7 + index / 64;

  if (argc > 1 && avx) {
    static _Alignas(64) unsigned char initial[1 << 14] = {[24] = 0x80, [25] = 0x1f};
    __asm__ volatile("xrstor %0" ::"m"(initial), "a"(0xe7), "d"(0));
  } else {
    // One value for each kind of tag: valid, zero and special.
    static const long double infinity = __builtin_infl();
    __asm__ volatile("fld1; fldz; fldt %1; fnstenv %0" : "=m"(x87_before) : "m"(infinity));
    if (avx512) {
      EACH(WIDE, "vmovdqu64 64*\\n(%0), %%zmm\\n", loaded);
      EACH(MASKS, "kmovq 64*(32+\\n)(%0), %%k\\n", loaded);
    } else if (avx) {
      EACH(NARROW, "vmovdqu 64*\\n(%0), %%ymm\\n", loaded);
    } else {
      EACH(NARROW, "movdqu 64*\\n(%0), %%xmm\\n", loaded);
    }
  }
  checkpoint();
  if (avx512) {
    EACH(WIDE, "vmovdqu64 %%zmm\\n, 64*\\n(%0)", stored);
    EACH(MASKS, "kmovq %%k\\n, 64*(32+\\n)(%0)", stored);
  } else if (avx) {
    EACH(NARROW, "vmovdqu %%ymm\\n, 64*\\n(%0)", stored);
  } else {
    EACH(NARROW, "movdqu %%xmm\\n, 64*\\n(%0)", stored);
  }
  __asm__ volatile("fnsave %0; stmxcsr %1" : "=m"(x87_after), "=m"(mxcsr_after));
  workers_done();
}
