// Counts for ever, for breakpoints whose condition is seldom true.
volatile long counter;

__attribute__((noipa)) void tick(void) {}

int main(void) {
  for (;; counter++) tick();
}
