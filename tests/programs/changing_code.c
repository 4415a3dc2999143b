// Replaces code that has run, in the way that the argument names. Each version returns its number.
#include "test.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <string.h>

enum { RW = PROT_READ | PROT_WRITE, RX = PROT_READ | PROT_EXEC, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };
char *code;
static char *writable;
static int memory;

// As many nops as its number, so that no version decodes like another.
static size_t assemble(char *to, int version) {
  memset(to, 0x90, version);
  memcpy(to + version, (char[]){0xb8, version, 0, 0, 0, 0xc3}, 6);
  return version + 6;
}

static void install(const char *way, int version) {
  char bytes[64];
  if (strcmp(way, "rwx") == 0) {
    code = code ?: mmap(NULL, PAGE, RW | RX, ANONYMOUS, -1, 0);
    assemble(code, version);
  } else if (strcmp(way, "mprotect") == 0) {
    code = code ?: mmap(NULL, PAGE, RW, ANONYMOUS, -1, 0);
    CHECK(mprotect(code, PAGE, RW) == 0);
    assemble(code, version);
    CHECK(mprotect(code, PAGE, RX) == 0);
  } else if (strcmp(way, "munmap") == 0) {
    CHECK(!code || munmap(code, PAGE) == 0);
    code = mmap(code, PAGE, RW, ANONYMOUS, -1, 0);
    assemble(code, version);
    CHECK(mprotect(code, PAGE, RX) == 0);
  } else if (strcmp(way, "two-views") == 0) {
    if (!code) {
      CHECK(ftruncate(memory = memfd_create("code", 0), PAGE) == 0);
      code = mmap(NULL, PAGE, RX, MAP_SHARED, memory, 0);
      writable = mmap(NULL, PAGE, RW, MAP_SHARED, memory, 0);
    }
    assemble(writable, version);
  } else {
    CHECK(strcmp(way, "proc-mem") == 0);
    code = code ?: mmap(NULL, PAGE, RX, ANONYMOUS, -1, 0);
    memory = memory ?: open("/proc/self/mem", O_RDWR);
    size_t length = assemble(bytes, version);
    CHECK(pwrite(memory, bytes, length, (off_t)code) == length);
  }
}

// Changes the instruction after the one that is running.
static void patch_ahead(void) {
  // mov byte [rip + 1], dil; mov eax, 0; ret
  const char patcher[] = "\x40\x88\x3d\x01\0\0\0\xb8\0\0\0\0\xc3";
  int (*function)(int) = mmap(NULL, PAGE, RW | RX, ANONYMOUS, -1, 0);
  memcpy(function, patcher, sizeof patcher);
  for (int i = 1; i < 10; i++)
    CHECK(function(i) == i);
}

// Both libraries land at the same address, one after the other.
static void swap_libraries(void) {
  for (int i = 0; i < 3; i++) {
    void *library = dlopen("libm.so.6", RTLD_NOW);
    CHECK(((double (*)(double))dlsym(library, "cbrt"))(8) == 2 && dlclose(library) == 0);
    library = dlopen("libgcc_s.so.1", RTLD_NOW);
    CHECK(((int (*)(long))dlsym(library, "__popcountdi2"))(7) == 3 && dlclose(library) == 0);
  }
}

int main(int argc, char **argv) {
  patch_ahead();
  swap_libraries();
  for (int version = 1; version <= 20; version++) {
    install(argv[1], version);
    for (int i = 0; i < 3; i++)
      CHECK(((int (*)(void))code)() == version);
  }
  checkpoint();
}
