// One thread ends the process with status 7 after as many microseconds as the argument says, while
// the others keep passing the checkpoint. An odd number leaves that to the leader.
#include "concurrency.h"

static void *end_process(void *delay) {
  region_begin(0);
  usleep((intptr_t)delay);
  _exit(7);
}

int main(int argc, char **argv) {
  intptr_t delay = atoi(argv[1]);
  start_thread(pass_checkpoint_forever, NULL);
  start_thread(pass_checkpoint_forever, NULL);
  start_thread(delay % 2 ? pass_checkpoint_forever : end_process, (void *)delay);
  (delay % 2 ? end_process : pass_checkpoint_forever)((void *)delay);
}
