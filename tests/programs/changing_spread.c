// Two threads call for ever from one place or from twenty thousand, as the debugger sets `is_wide`.
// Given an argument, the program first runs in a file with much code.
#include "test.h"
#include <pthread.h>

volatile char is_wide;

OPAQUE long leaf(long x) { return x + 1; }

long wide(long);
__asm__(".text; wide: mov %rdi, %rax\n"
        ".rept 20000; mov %rax, %rdi; call leaf; .endr\n"
        "ret");

static void *work(void *unused) {
  for (long x = 0;; x++)
    CHECK(is_wide ? wide(x) == x + 20000 : leaf(x) == x + 1);
}

static void run_in_large_file(void) {
  enum { SIZE = 16 << 20 };
  int file = memfd_create("large", 0);
  CHECK(write(file, "\xc3", 1) == 1 && ftruncate(file, SIZE) == 0);
  void (*code)(void) = mmap(NULL, SIZE, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
  CHECK(code != MAP_FAILED);
  code();
}

int main(int argc, char **argv) {
  if (argc > 1)
    run_in_large_file();
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, work, NULL) == 0);
  work(NULL);
}
