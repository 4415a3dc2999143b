// A thread that is not the leader calls exec after as many microseconds as the argument says,
// while the others keep passing the checkpoint. The new image exits with 7.
#include "concurrency.h"

static void *replace_image(void *arguments) {
  char **argv = arguments;
  region_begin(0);
  usleep(atoi(argv[1]));
  execl(argv[0], argv[0], NULL);
  abort();
}

int main(int argc, char **argv) {
  if (argc == 1)
    return 7;
  start_thread(pass_checkpoint_forever, NULL);
  start_thread(pass_checkpoint_forever, NULL);
  start_thread(replace_image, argv);
  pass_checkpoint_forever(NULL);
}
