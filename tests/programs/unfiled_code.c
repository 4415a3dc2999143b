// Runs code that no file has. Two threads, one after the other, run different code at one address,
// and then a function is patched.
#include "test.h"
#include <pthread.h>
#include <string.h>

enum { NOP = 0x90, RET = 0xc3 };

static unsigned char *page;

static void *run_nops(void *count) {
  memset(page, NOP, (long)count);
  page[(long)count] = RET;
  CHECK(mprotect(page, PAGE, PROT_READ | PROT_EXEC) == 0);
  ((void (*)(void))page)();
  return NULL;
}

void patched(void);
__asm__(".text; .balign 4096; .globl patched; .type patched, @function\n"
        "patched: ud2; ud2; .size patched, 4; .balign 4096");

int main(void) {
  page = (unsigned char *)guarded_page();
  for (long count = 300; count <= 700; count += 400) {
    pthread_t thread;
    CHECK(mprotect(page, PAGE, PROT_READ | PROT_WRITE) == 0);
    CHECK(pthread_create(&thread, NULL, run_nops, (void *)count) == 0);
    CHECK(pthread_join(thread, NULL) == 0);
  }
  CHECK(mprotect(patched, PAGE, PROT_READ | PROT_WRITE) == 0);
  memcpy(patched, (unsigned char[]){NOP, NOP, NOP, RET}, 4);
  CHECK(mprotect(patched, PAGE, PROT_READ | PROT_EXEC) == 0);
  patched();
}
