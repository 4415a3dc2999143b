// Something to look at in a source-level debugger.
struct rectangle {
  int width, height;
};

int footprint(struct rectangle shape) {
  int product = shape.width * shape.height;
  return product;
}

int triple(int value) { return 3 * value; }

int volume(struct rectangle base, int depth) {
  int base_area = footprint(base);
  return base_area * depth;
}

int main(void) {
  struct rectangle base = {6, 7};
  int result = volume(base, 2);
  return triple(result) == 252 ? 0 : 1;
}
