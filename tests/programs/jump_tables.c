// Two interpreters of one byte code: a dense switch and computed gotos.
#include "test.h"

OPAQUE static unsigned by_switch(const char *code, unsigned value) {
  for (;;) {
    switch (*code++) {
    case '0': value += 7; break;
    case '1': value *= 3; break;
    case '2': value ^= value >> 3; break;
    case '3': value -= 11; break;
    case '4': value = ~value; break;
    case '5': value <<= 1; break;
    case '6': return value;
    }
  }
}

OPAQUE static unsigned by_goto(const char *code, unsigned value) {
  static const void *const table[] = {&&add, &&times, &&mix, &&less, &&invert, &&shift, &&end};
#define NEXT goto *table[*code++ - '0']
  NEXT;
add: value += 7; NEXT;
times: value *= 3; NEXT;
mix: value ^= value >> 3; NEXT;
less: value -= 11; NEXT;
invert: value = ~value; NEXT;
shift: value <<= 1; NEXT;
end: return value;
}

int main(void) {
  const char *code = "0123455432100213041525140352416";
  region_begin(0);
  for (unsigned start = 0; start < 15; start++)
    CHECK(by_switch(code + start, start) == by_goto(code + start, start));
  region_end();
}
