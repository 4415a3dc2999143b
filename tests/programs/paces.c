// Pairs of functions that run the same instructions at different paces: by sleeping, and by
// computing. Prints the least and the most nanoseconds that each can have taken.
#include "test.h"
#include <time.h>

enum { ROUNDS = 1000 * 1000, MILLISECOND = 1000 * 1000 };

static char area[1 << 20];

static long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

#define SLEEPER(name)                                     \
  OPAQUE static long name(long time) {                    \
    long start = now();                                   \
    nanosleep(&(struct timespec){.tv_nsec = time}, NULL); \
    return now() - start;                                 \
  }

// A repeated instruction counts once, however many bytes it stores.
#define FILLER(name)                                                                \
  OPAQUE static long name(long size) {                                              \
    long start = now();                                                             \
    for (long round = 0; round < ROUNDS; round++) {                                 \
      char *place = area;                                                           \
      long count = size;                                                            \
      __asm__ volatile("rep stosb" : "+D"(place), "+c"(count) : "a"(0) : "memory"); \
    }                                                                               \
    return now() - start;                                                           \
  }

SLEEPER(short_sleep)
SLEEPER(long_sleep)
FILLER(fill_little)
FILLER(fill_much)

// Long enough to have readings of the time, so that a delay outside the bounds is not shared out
// to instructions inside them.
OPAQUE static void spacer(void) {
  for (volatile int round = 0; round < 4000; round++) {
  }
}

static void measure(const char *name, long (*function)(long), long argument) {
  long start = now();
  spacer();
  long least = function(argument);
  spacer();
  printf("%s %ld %ld\n", name, least, now() - start);
}

#define MEASURE(function, argument) measure(#function, function, argument)

int main(void) {
  MEASURE(short_sleep, 30 * MILLISECOND);
  MEASURE(long_sleep, 300 * MILLISECOND);
  MEASURE(fill_little, 2048);
  MEASURE(fill_much, 32768);
}
