// What the programs that provoke races share.
#pragma once

#include "test.h"
#include <pthread.h>
#include <sys/prctl.h>

static inline pthread_t start_thread(void *(*function)(void *), void *argument) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, function, argument) == 0);
  return thread;
}

static inline void *pass_checkpoint_forever(void *unused) {
  for (;;)
    checkpoint();
  return NULL;
}

// Where Yama is on, only an ancestor may attach without this.
static inline void allow_attaching(void) { prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY); }

// Answers each byte of input with a line, as spinner.c does, until the input ends.
static inline void answer_questions(void) {
  char byte;
  while (read(STDIN_FILENO, &byte, 1) == 1) {
    checkpoint();
    CHECK(write(STDOUT_FILENO, "spinning\n", 9) == 9);
  }
}
