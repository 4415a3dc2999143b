// Sorts, formats and searches for as many rounds as the argument says: about 90,000 instructions
// each, with a mix of calls, loops and indirect branches.
#include "test.h"
#include <string.h>

enum { COUNT = 200 };

static int compare(const void *left, const void *right) {
  return *(const int *)left - *(const int *)right;
}

OPAQUE static unsigned hash(const char *text) {
  unsigned value = 0;
  while (*text)
    value = value * 31 + *text++;
  return value;
}

int main(int argc, char **argv) {
  unsigned state = 1;
  for (int round = atoi(argv[1]); round > 0; round--) {
    int numbers[COUNT];
    for (int i = 0; i < COUNT; i++)
      numbers[i] = (state = state * 69069 + 1) >> 12;
    qsort(numbers, COUNT, sizeof *numbers, compare);
    for (int i = 0; i < COUNT; i += 5) {
      char text[32];
      snprintf(text, sizeof text, "%d:%x", numbers[i], i);
      state += hash(text);
      CHECK(bsearch(&numbers[i], numbers, COUNT, sizeof *numbers, compare));
    }
  }
}
