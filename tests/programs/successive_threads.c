// Runs three threads, each after the one before has ended.
#include "concurrency.h"

static void *work(void *label) {
  region_begin((intptr_t)label);
  for (volatile int round = 0; round < 5 + (intptr_t)label; round++)
    checkpoint();
  region_end();
  return NULL;
}

int main(void) {
  for (intptr_t label = 0; label < 3; label++)
    CHECK(pthread_join(start_thread(work, (void *)label), NULL) == 0);
  workers_done();
}
