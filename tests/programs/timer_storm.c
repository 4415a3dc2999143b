// A timer interrupts a loop at any instruction. Each handler must find the program's own state.
// Given an argument, the program is not dumpable.
#include "test.h"
#include <dlfcn.h>
#include <errno.h>
#include <sys/prctl.h>
#include <sys/time.h>

enum { SIGNALS = 2000, TEN = 0x1010, ELEVEN = 0x1111, TWELVE = 0x1212, CARRY = 1 };
static volatile int seen, pipe_ends[2];
extern char loop_begin[], loop_end[], escape[];

static void inspect(int number, siginfo_t *info, void *context) {
  greg_t *saved = saved_registers(context);
  char *pc = (char *)saved[REG_RIP];
  Dl_info module;
  CHECK(dladdr(pc, &module));
  if (pc < loop_begin || pc >= loop_end)
    return;
  CHECK(saved[REG_R10] == TEN && saved[REG_R11] == ELEVEN && saved[REG_RCX] == TWELVE);
  CHECK(saved[REG_EFL] & CARRY);
  CHECK(((long *)saved[REG_RBX])[-15] == TEN);
  if (++seen == SIGNALS)
    saved[REG_RIP] = (greg_t)escape, saved[REG_RSP] = saved[REG_RBX];
}

// Ends only when a handler moves its pc.
OPAQUE static void spin(void) {
  __asm__ volatile("lea -128(%%rsp), %%rsp; mov %%rsp, %%rbx; lea 2f(%%rip), %%rdx\n"
                   "mov %0, %%r10; mov %1, %%r11; mov %2, %%rcx; mov %%r10, -120(%%rsp); stc\n"
                   "loop_begin: call 1f; call *%%rdx; jc loop_begin; ud2\n"
                   "1: lea (%%r10, %%r11), %%rax; ret\n"
                   "2: mov %%r11, %%r11; ret\n"
                   "loop_end: escape: lea 128(%%rsp), %%rsp" ::"i"(TEN), "i"(ELEVEN), "i"(TWELVE)
                   : "rax", "rbx", "rcx", "rdx", "r10", "r11", "cc", "memory");
}

static void write_on_tenth(int number, siginfo_t *info, void *context) {
  if (++seen == 10)
    CHECK(write(pipe_ends[1], "x", 1) == 1);
}

static void ignore(int number, siginfo_t *info, void *context) {}

int main(int argc, char **argv) {
  if (argc > 1)
    CHECK(prctl(PR_SET_DUMPABLE, 0) == 0);

  // The server's own traps must leave this handler and this mask alone.
  sigset_t mask;
  sigemptyset(&mask), sigaddset(&mask, SIGTRAP), sigaddset(&mask, SIGSEGV);
  handle(SIGTRAP, ignore, 0), handle(SIGSEGV, ignore, 0);
  CHECK(sigprocmask(SIG_BLOCK, &mask, NULL) == 0);

  static char stack[1 << 16];
  CHECK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL) == 0);
  handle(SIGALRM, inspect, SA_ONSTACK);
  CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL) == 0);
  spin();

  char byte;
  CHECK(pipe((int *)pipe_ends) == 0);
  handle(SIGALRM, write_on_tenth, SA_RESTART);
  seen = 0;
  CHECK(read(pipe_ends[0], &byte, 1) == 1 && seen >= 10);
  handle(SIGALRM, ignore, 0);
  CHECK(read(pipe_ends[0], &byte, 1) == -1 && errno == EINTR);

  struct sigaction action;
  CHECK(sigprocmask(SIG_BLOCK, NULL, &mask) == 0);
  for (int *number = (int[]){SIGTRAP, SIGSEGV, 0}; *number; number++) {
    CHECK(sigismember(&mask, *number));
    CHECK(sigaction(*number, NULL, &action) == 0 && action.sa_sigaction == ignore);
  }
}
