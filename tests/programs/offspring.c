// Makes threads and processes in every way, from several threads at once, and then runs itself anew.
#include "test.h"
#include <pthread.h>
#include <spawn.h>
#include <sys/wait.h>

static void expect_exit(pid_t child, int code) {
  int status;
  CHECK(child > 0 && waitpid(child, &status, 0) == child);
  CHECK(WIFEXITED(status) && WEXITSTATUS(status) == code);
}

static void *successor(void *n) { return (char *)n + 1; }

static void *breed(void *unused) {
  for (long round = 0; round < 10; round++) {
    for (long n = 0; n < 10; n++) {
      pthread_t thread;
      void *result;
      CHECK(pthread_create(&thread, NULL, successor, (void *)n) == 0);
      CHECK(pthread_join(thread, &result) == 0 && (long)result == n + 1);
    }
    pid_t child = fork();
    if (child == 0)
      _exit((long)successor((void *)6));
    expect_exit(child, 7);
    if ((child = vfork()) == 0)
      _exit(8);
    expect_exit(child, 8);
    char *words[] = {"sh", "-c", "exit 9", NULL};
    CHECK(posix_spawn(&child, "/bin/sh", NULL, NULL, words, environ) == 0);
    expect_exit(child, 9);
  }
  return NULL;
}

int main(int argc, char **argv) {
  pthread_t threads[3];
  for (int i = 0; i < 3; i++)
    CHECK(pthread_create(&threads[i], NULL, breed, NULL) == 0);
  for (int i = 0; i < 3; i++)
    CHECK(pthread_join(threads[i], NULL) == 0);
  if (argc == 1)
    CHECK(execl(argv[0], argv[0], "again", NULL) == 0);
  checkpoint();
}
