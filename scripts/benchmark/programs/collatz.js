// Hot enough for the JIT compiler to write, and then rewrite, its machine code.
function steps(n) {
  let count = 0;
  for (; n !== 1; count++) n = n % 2 ? 3 * n + 1 : n / 2;
  return count;
}

const histogram = new Map();
for (let n = 1; n < 600000; n++) {
  const key = `steps-${steps(n)}`;
  histogram.set(key, (histogram.get(key) ?? 0) + 1);
}
console.log([...histogram].sort((a, b) => b[1] - a[1]).slice(0, 5).join("\n"));
