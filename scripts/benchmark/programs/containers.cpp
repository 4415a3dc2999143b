// Work for a compiler: parsing the standard library and optimising its templates.
#include <algorithm>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

template <typename Key> std::vector<Key> by_frequency(std::vector<Key> keys) {
  std::unordered_map<Key, int> counts;
  for (const Key &key : keys)
    counts[key]++;
  std::map<Key, int> ordered(counts.begin(), counts.end());
  std::stable_sort(keys.begin(), keys.end(),
                   [&](const Key &a, const Key &b) { return ordered[a] > ordered[b]; });
  return keys;
}

template std::vector<std::string> by_frequency(std::vector<std::string>);

// Each further unit of scale takes about as long as the above.
template <int N> struct Another : std::string {};
template <int N> struct std::hash<Another<N>> : std::hash<std::string> {};
template <int... N> auto more(std::integer_sequence<int, N...>) {
  return std::vector<void *>{(void *)by_frequency<Another<N>>...};
}
#if SCALE > 1
auto all = more(std::make_integer_sequence<int, 2 * (SCALE - 1)>());
#endif
