// System calls that succeed, fail and change the memory map.
#include "test.h"
#include <errno.h>
#include <string.h>
#include <sys/syscall.h>

// The `syscall` instruction leaves its own return address in rcx.
OPAQUE static long raw_getpid(void) {
  long result = SYS_getpid;
  void *rcx, *next;
  __asm__ volatile("syscall\n1: lea 1b(%%rip), %2" : "+a"(result), "=c"(rcx), "=d"(next) : : "r11");
  CHECK(rcx == next);
  return result;
}

int main(void) {
  int ends[2];
  char received[5];
  region_begin(0);
  for (int i = 0; i < 5; i++) {
    CHECK(raw_getpid() == getpid());
    CHECK(pipe(ends) == 0 && write(ends[1], "hello", 5) == 5);
    CHECK(read(ends[0], received, 5) == 5 && memcmp(received, "hello", 5) == 0);
    CHECK(close(ends[0]) == 0 && close(ends[1]) == 0);
    CHECK(close(ends[0]) == -1 && errno == EBADF);
    CHECK(syscall(9999) == -1 && errno == ENOSYS);
    CHECK(munmap(guarded_page(), 2 * PAGE) == 0);
  }
  region_end();
}
