// Writes each byte of `bytes` in turn, then reads each, and then has a new thread write the first.
#include "concurrency.h"

_Alignas(32) volatile unsigned char bytes[32];

static void *write_first(void *unused) {
  bytes[0] = 0xff;
  return NULL;
}

int main(void) {
  region_begin(0);
  for (int index = 0; index < sizeof bytes; index++)
    bytes[index] = index + 1;
  for (int index = 0; index < sizeof bytes; index++) {
    CHECK(bytes[index] == index + 1);
    checkpoint();
  }
  region_end();
  CHECK(pthread_join(start_thread(write_first, NULL), NULL) == 0);
}
