// One branch, taken as often as the argument says: the most history that a byte of trace can hold.
#include "test.h"

void loop_top(long iterations);
__asm__(".pushsection .text\n"
        "loop_top: dec %rdi\n"
        "loop_branch: jnz loop_top\n"
        "loop_exit: ret\n"
        ".popsection");

int main(int argc, char **argv) { loop_top(atol(argv[1])); }
