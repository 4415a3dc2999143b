// Ordinary code that makes about twice as much trace as 4 KiB holds, and never repeats itself.
#include "test.h"

OPAQUE static unsigned add(unsigned value) { return value + 0x9e3779b9; }
OPAQUE static unsigned mix(unsigned value) { return value ^ value >> 15; }
OPAQUE static unsigned both(unsigned value) { return add(value) * 5; }
OPAQUE static unsigned either(unsigned value) { return value & 64 ? mix(value) : ~value; }

int main(void) {
  static unsigned (*const functions[])(unsigned) = {add, mix, both, either};
  unsigned value = 1;
  region_begin(0);
  for (int i = 0; i < 2200; i++)
    value = functions[value >> 30](value * 69069 + 1);
  region_end();
}
