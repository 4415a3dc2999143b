// Handlers see the original address of a fault, and their edits to the context take effect.
#include "test.h"

static volatile struct {
  int signal;
  void *instruction, *resume, *address;
} fault;

static void recover(int number, siginfo_t *info, void *context) {
  greg_t *registers = saved_registers(context);
  CHECK(registers[REG_RIP] == (greg_t)fault.instruction);
  CHECK(registers[REG_R10] == 10 && registers[REG_R11] == 11 && registers[REG_RCX] == 0);
  fault.signal = number;
  fault.address = info->si_addr;
  registers[REG_RIP] = (greg_t)fault.resume;
  registers[REG_R11] = 111;
}

// Runs an instruction with rcx zero. The stack pointer must come through unchanged.
#define PROVOKE(text, expected_signal, expected_address)                            \
  do {                                                                              \
    long r11, stack_change;                                                         \
    __asm__ volatile("lea 1f(%%rip), %%rax; mov %%rax, %0\n"                        \
                     "lea 2f(%%rip), %%rax; mov %%rax, %1\n"                        \
                     "mov %%rsp, %3; mov $10, %%r10d; mov $11, %%r11d\n"            \
                     "xor %%ecx, %%ecx\n"                                           \
                     "1: " text "; hlt\n"                                           \
                     "2: mov %%r11, %2; sub %%rsp, %3"                              \
                     : "=m"(fault.instruction), "=m"(fault.resume), "=S"(r11),      \
                       "=&D"(stack_change)                                          \
                     :                                                              \
                     : "rax", "rcx", "rdx", "r10", "r11", "memory");                \
    CHECK(fault.signal == (expected_signal) && fault.address == (expected_address)); \
    CHECK(r11 == 111 && stack_change == 0);                                         \
  } while (0)

int main(void) {
  handle(SIGSEGV, recover, 0);
  handle(SIGILL, recover, 0);
  handle(SIGFPE, recover, 0);
  region_begin(0);
  for (int i = 0; i < 3; i++) {
    PROVOKE("mov 24(%%rcx), %%rax", SIGSEGV, (void *)24);
    PROVOKE("add %%r10, (%%r11)", SIGSEGV, (void *)11);
    PROVOKE("mov %%r11, main(%%rip)", SIGSEGV, (void *)main);
    PROVOKE("jmp *8(%%rcx)", SIGSEGV, (void *)8);
    PROVOKE("call *(%%r10)", SIGSEGV, (void *)10);
    PROVOKE("ud2", SIGILL, fault.instruction);
    PROVOKE("div %%ecx", SIGFPE, fault.instruction);
  }
  region_end();
}
