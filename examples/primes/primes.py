"""A segmented sieve of Eratosthenes, in the three steps that job.xml runs."""

import sys
from math import isqrt

SEGMENTS, WIDTH = 100, 10_000_000
LIMIT = SEGMENTS * WIDTH


def prepare() -> None:
    """Print the odd primes that the segments are sieved with."""
    for n in range(3, isqrt(LIMIT) + 1, 2):
        if all(n % divisor for divisor in range(3, isqrt(n) + 1, 2)):
            print(n)


def count(segment: str) -> None:
    """Print how many primes one segment holds. The 1 that survives stands in for 2."""
    low = int(segment) * WIDTH
    odd = bytearray(b"\1") * (WIDTH // 2)  # low + 1, low + 3, ...
    for prime in map(int, sys.stdin):
        first = max(prime, -(-low // prime) | 1) * prime
        start = (first - low) // 2
        odd[start::prime] = bytes(len(range(start, len(odd), prime)))
    print(odd.count(1))


def combine() -> None:
    print(f"There are {sum(map(int, sys.stdin)):,} primes below {LIMIT:,}.")


if __name__ == "__main__":
    {"prepare": prepare, "count": count, "combine": combine}[sys.argv[1]](*sys.argv[2:])
