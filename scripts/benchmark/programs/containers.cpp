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
