// Threads on one CPU count without a lock, which is right only if the kernel restarts each
// increment that it interrupts; see rseq(2).
#include "test.h"
#include <pthread.h>
#include <sched.h>
#include <sys/rseq.h>

enum { THREADS = 3, ROUNDS = 20000 };
static long counter;

OPAQUE static void increment(void) {
  struct rseq *area = (struct rseq *)((char *)__builtin_thread_pointer() + __rseq_offset);
  __asm__ volatile(".pushsection __rseq_cs, \"aw\"; .balign 32\n"
                   "3: .long 0, 0; .quad 1f, 2f - 1f, 4f; .popsection\n"
                   "0: lea 3b(%%rip), %%rax; mov %%rax, %1\n"
                   "1: mov %0, %%rax; mov $2000, %%ecx\n"
                   "5: dec %%ecx; jnz 5b; inc %%rax; mov %%rax, %0\n"
                   "2: jmp 6f; .long %c2\n"
                   "4: jmp 0b\n"
                   "6:"
                   : "+m"(counter), "=m"(area->rseq_cs)
                   : "i"(RSEQ_SIG)
                   : "rax", "rcx", "cc");
}

static void *count(void *unused) {
  for (int i = 0; i < ROUNDS; i++)
    increment();
  return NULL;
}

int main(void) {
  CHECK(__rseq_size > 0);
  cpu_set_t one = {};
  CPU_SET(sched_getcpu(), &one);
  CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++)
    CHECK(pthread_create(&threads[i], NULL, count, NULL) == 0);
  for (int i = 0; i < THREADS; i++)
    CHECK(pthread_join(threads[i], NULL) == 0);
  checkpoint();
  CHECK(counter == THREADS * ROUNDS);
}
