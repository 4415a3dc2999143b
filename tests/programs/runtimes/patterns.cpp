// With its header, some 60,000 lines, of which a good part is instantiated.
#include <regex>

bool matches(const char *pattern, const char *text) { return std::regex_match(text, std::regex(pattern)); }
