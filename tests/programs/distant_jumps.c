// Fills 64 KiB of trace in few instructions: each jump changes more than 16 bits of the address,
// and so costs a five-byte packet.
#include "test.h"

enum { JUMPS = 17000, STATIONS = 8, SPACING = 65536 };

extern char stations[], terminus[];
__asm__(".pushsection .text\n"
        "stations: .rept 8\n"
        "1: lodsq; jmp *%rax; .org 1b + 65536\n"
        ".endr\n"
        "terminus: ret\n"
        ".popsection");

int main(void) {
  static char *route[JUMPS];
  for (int i = 0, station = 0; i < JUMPS - 1; i++) {
    station = (station + 1 + rand() % (STATIONS - 1)) % STATIONS;
    route[i] = stations + station * SPACING;
  }
  route[JUMPS - 1] = terminus;
  region_begin(0);
  ((void (*)(void *, char **rsi))stations)(NULL, route);
  region_end();
}
