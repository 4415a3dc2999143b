// Each mode does little else than one thing that costs a tracer more than plain code does.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static volatile long handled;

__attribute__((noipa)) static long fibonacci(long n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

static void *compute(void *n) { return (void *)fibonacci((long)n); }

static long in_two_threads(long n) {
  pthread_t thread;
  void *theirs;
  if (pthread_create(&thread, NULL, compute, (void *)n))
    _exit(1);
  long ours = fibonacci(n);
  pthread_join(thread, &theirs);
  return ours + (long)theirs;
}

static void count(int number) { handled++; }

int main(int argc, char **argv) {
  long result = 0;
  if (strcmp(argv[1], "two-threads") == 0) {
    result = in_two_threads(42);
  } else if (strcmp(argv[1], "system-calls") == 0) {
    for (int i = 0; i < 10000000; i++)
      result += getppid() > 0;
  } else if (strcmp(argv[1], "signals") == 0) {
    signal(SIGUSR1, count);
    for (int i = 0; i < 100000; i++)
      raise(SIGUSR1);
    result = handled;
  } else if (strcmp(argv[1], "thread-churn") == 0) {
    for (int i = 0; i < 5000; i++)
      result += in_two_threads(15);
  } else {
    return 2;
  }
  printf("%ld\n", result);
}
