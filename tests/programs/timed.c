// Sleeps for 50 ms and then spins for 50 ms. For each phase it prints the least and the most
// nanoseconds that can have passed between the calls of `checkpoint` around it.
#include "test.h"
#include <sys/syscall.h>
#include <time.h>
#include <x86intrin.h>

enum { DURATION = 50 * 1000 * 1000 };

static uint64_t ticks_per_duration;

// Not the vdso, whose retry loop may never finish while it is single-stepped.
static long now(void) {
  struct timespec time;
  syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

static void rest(void) { syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = DURATION}, NULL); }

// Makes no system call. `cpuid` is slow, which keeps the history short.
static void spin(void) {
  for (uint64_t start = __rdtsc(); __rdtsc() - start < ticks_per_duration;)
    __asm__ volatile(".rept 16; xor %%eax, %%eax; cpuid; .endr" ::: "rax", "rbx", "rcx", "rdx");
}

struct bounds {
  long least, most;
};

static struct bounds measure(void (*phase)(void)) {
  long before = now();
  checkpoint();
  long start = now();
  phase();
  long end = now();
  checkpoint();
  return (struct bounds){end - start, now() - before};
}

int main(void) {
  uint64_t ticks = __rdtsc();
  long start = now();
  rest();
  long elapsed = now() - start;
  ticks_per_duration = (double)(__rdtsc() - ticks) * DURATION / elapsed;

  region_begin(0);
  struct bounds resting = measure(rest), spinning = measure(spin);
  region_end();
  printf("%ld %ld\n%ld %ld\n", resting.least, resting.most, spinning.least, spinning.most);
}
