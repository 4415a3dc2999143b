// Calls into a library that is loaded while the program runs.
#include "test.h"
#include <dlfcn.h>

int main(void) {
  void *library = dlopen("libm.so.6", RTLD_NOW);
  CHECK(library);
  double (*cube_root)(double) = dlsym(library, "cbrt");
  CHECK(cube_root(8) == 2);
  checkpoint();
}
