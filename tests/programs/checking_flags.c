// Turns on each of the two flags that make the CPU check every instruction.
#include "test.h"
#include <string.h>

#define FLIP(bit) "lea -128(%%rsp), %%rsp; pushf; btcq $" #bit ", (%%rsp); popf; lea 128(%%rsp), %%rsp\n"

static volatile int traps;

static void count(int number, siginfo_t *info, void *context) { traps++; }

static void step_itself(void) {
  handle(SIGTRAP, count, 0);
  // A trap follows the lea, the three jumps, and the four instructions up to the second popf.
  __asm__ volatile(FLIP(8) "jmp 1f; 2: jmp 3f; 1: jmp 2b; 3:" FLIP(8)::: "cc", "memory");
  CHECK(traps == 8);
}

int main(int argc, char **argv) {
  if (argc == 1)
    step_itself();

  // Writable code at an odd address: nops and a ret.
  char *code = mmap(NULL, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memset(code, 0x90, 20), code[20] = 0xc3;
  __asm__ volatile("before_alignment_check:" FLIP(18) "lea -128(%%rsp), %%rsp; call *%0; lea 128(%%rsp), %%rsp\n" FLIP(18)::"r"(code + 1) : "cc", "memory");
}
