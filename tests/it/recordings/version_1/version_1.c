// The program in these recordings, which must never be written anew. It was built with
//   gcc -g -Os -static -nostdlib -fno-asynchronous-unwind-tables -fdebug-prefix-map=$PWD=/src \
//     -Wl,--build-id,-z,noseparate-code
__attribute__((noipa)) static int triangle(int n) { return n ? triangle(n - 1) ^ n : 0; }

__attribute__((noipa)) static void store(volatile int *place, int value) { *place = value; }

void _start(void) {
  for (int n = 0; n < 3; n++)
    triangle(n);
  store(0, 1);
  __builtin_trap();
}
