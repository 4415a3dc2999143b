// Threads start and end without pause, each started by the one before, while the leader answers
// questions.
#include "concurrency.h"

enum { CHAINS = 4 };

static void *pass_on(void *predecessor) {
  if (predecessor)
    CHECK(pthread_join((pthread_t)predecessor, NULL) == 0);
  region_end();
  start_thread(pass_on, (void *)pthread_self());
  return NULL;
}

int main(void) {
  allow_attaching();
  for (int chain = 0; chain < CHAINS; chain++)
    start_thread(pass_on, NULL);
  answer_questions();
  _exit(0);
}
