"""Learns which word follows which in a text, and babbles: dictionaries, strings and calls."""

import random
import sys
import zlib
from collections import defaultdict
from pathlib import Path


def babble(followers: dict[str, list[str]], word: str, length: int) -> str:
    words = []
    for _ in range(length):
        word = random.choice(followers[word] or [word])
        words.append(word.title() if len(word) % 3 == 0 else word)
    return " ".join(words)


def main() -> None:
    words = Path(sys.argv[1]).read_text().split()
    followers = defaultdict(list)
    for index, word in enumerate(words[1:]):
        followers[words[index]].append(word)
    random.seed(1)
    sentences = sorted(babble(followers, word, 20) for word in words[:40_000])
    print(len(followers), zlib.crc32("\n".join(sentences).encode()))


main()
