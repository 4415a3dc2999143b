// Calls a function through a pointer for ever, or, given an argument, one version after another
// of a function in a file that is mapped anew at the same address.
#include "test.h"

volatile long total;

OPAQUE long callee(long x) { return x + 1; }
OPAQUE long stranger(long x) { _exit(42); }
long (*pointer)(long) = callee;

OPAQUE static long call(long x) {
  __asm__ volatile("" ::: "memory");
  return pointer(x) + 1;
}

static void *map_version(void *address, int version) {
  // lea rax, [rdi + version]; ret
  const char code[] = {0x48, 0x8d, 0x47, version, 0xc3};
  int file = memfd_create("version", 0);
  CHECK(write(file, code, sizeof code) == sizeof code);
  int flags = MAP_PRIVATE | (address ? MAP_FIXED : 0);
  address = mmap(address, PAGE, PROT_READ | PROT_EXEC, flags, file, 0);
  CHECK(address != MAP_FAILED && close(file) == 0);
  return address;
}

int main(int argc, char **argv) {
  while (argc == 1)
    total = call(total);
  pointer = NULL;
  for (int version = 0; version < 20; version++) {
    pointer = map_version(pointer, version);
    for (long x = 0; x < 5000000; x++)
      CHECK(call(x) == x + version + 1);
  }
}
