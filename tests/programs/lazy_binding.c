// The first call of each function goes through the dynamic linker, and the second does not.
#include "test.h"
#include <string.h>

int main(void) {
  const char *volatile text = "1234 apples";
  region_begin(0);
  for (int i = 0; i < 2; i++) {
    CHECK(strlen(text) == 11);
    CHECK(strtol(text, NULL, 10) == 1234);
    CHECK(strchr(text, 'p') == text + 6);
  }
  region_end();
}
