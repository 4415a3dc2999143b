// Runs the same lap for ever. Each lap starts from the seed, so the states in it, stack included,
// come round again, and no two of them are alike.
#include "test.h"
#include <string.h>
#include <sys/syscall.h>

static uint64_t seed, table[16];
static uint64_t (*generated)(uint64_t);

OPAQUE static uint64_t mix(uint64_t x) { return (x ^ x >> 29) * 0x9e3779b97f4a7c15; }

OPAQUE static uint64_t recurse(uint64_t x, int depth) {
  return depth ? mix(recurse(x + depth, depth - 1)) + 1 : x;
}

// Keeps flags, the red zone, rcx, r10 and r11 alive across every kind of branch.
OPAQUE static uint64_t awkward(uint64_t x) {
  __asm__ volatile("mov %0, %%r10; lea 1(%0), %%r11; mov %0, -120(%%rsp)\n"
                   "lea -128(%%rsp), %%rsp; mov $3, %%ecx\n"
                   "1: add %%r10, %%r11; call 3f; adc %1, %%r10; lea 2f(%%rip), %%rdx; jmp *%%rdx\n"
                   "3: xchg %%r10, %%r11; ret\n"
                   "2: sbb %%r11, %1; loop 1b\n"
                   "lea 4f(%%rip), %%r11; push %%r10; call *%%r11; jmp 5f\n"
                   "4: ret $8\n"
                   "5: lea 128(%%rsp), %%rsp; adc -120(%%rsp), %%r10; mov %%r10, %0"
                   : "+r"(x), "+m"(table[3])::"rcx", "rdx", "r10", "r11", "cc");
  return x;
}

OPAQUE static uint64_t copy(uint64_t x) {
  uint64_t local[4], *to = local, *from = table, count = 4;
  __asm__ volatile("rep movsq" : "+D"(to), "+S"(from), "+c"(count)::"memory");
  return x + local[x & 3];
}

OPAQUE static uint64_t enter_kernel(uint64_t x) {
  register uint64_t kept __asm__("r10") = x;
  long result = SYS_getuid;
  __asm__ volatile("syscall" : "+a"(result), "+r"(kept)::"rcx", "r11");
  return kept + result;
}

OPAQUE static uint64_t operate(uint64_t x) {
  static uint64_t (*volatile const functions[])(uint64_t) = {mix, awkward, copy};
  switch (x >> 61) {
  case 0: return recurse(x, x & 7);
  case 1: return functions[(x >> 8) % 3](x);
  case 2: return awkward(x);
  case 3: return generated(x);
  case 4: return x + memcmp(table, table + 8, 1 + (x & 31));
  case 5: return table[x & 15] ^= x;
  case 6: return x & 0x300 ? x : enter_kernel(x);
  default: return x * 3;
  }
}

// What start-up left on the stack differs from run to run.
OPAQUE static void scrub(void) { explicit_bzero(__builtin_alloca(PAGE), PAGE); }

int main(int argc, char **argv) {
  seed = atoi(argv[1]);
  // lea r11, [rdi + 5]; xor r11, rdi; lea rax, [r11 + rdi]; ret
  const char code[] = "\x4c\x8d\x5f\x05\x49\x31\xfb\x49\x8d\x04\x3b\xc3";
  generated = mmap(NULL, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  memcpy(generated, code, sizeof code);
  scrub();
  for (;;) {
    checkpoint();
    uint64_t x = seed;
    for (int i = 0; i < 16; i++)
      table[i] = x = mix(x + 1);
    for (int i = 0; i < 100; i++)
      x = mix(operate(x) + i);
  }
}
