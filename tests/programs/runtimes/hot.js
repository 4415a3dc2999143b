// Hot enough for the optimising compiler, and then wrong enough to make it start over.
function total(points) { return points.reduce((sum, point) => sum + point.x * point.y, 0); }
const points = Array.from({ length: 1000 }, (_, i) => ({ x: i, y: i % 7 }));
let sum = 0;
for (let round = 0; round < 5000; round++) {
  if (round % 1000 === 999) points[round % 997] = { y: 0.5, x: round, ["z" + round]: 1 };
  sum += total(points) + /(\d)9+$/.test(String(round));
}
console.log(sum);
