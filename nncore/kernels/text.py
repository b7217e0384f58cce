"""Hashes of UTF-8 text, byte by byte, which NumPy cannot express. They are stored, so they never change."""

import numpy as np

from nncore.kernels.compiler import compiled
from nncore.kernels.shapes import Array, require

FNV_OFFSET, FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
#: 2⁶⁴ divided by the golden ratio, for Fibonacci hashing.
GOLDEN = np.uint64(0x9E3779B97F4A7C15)
#: Terms are hashed into 2 ** BITS buckets: few collide, and a table of all takes 4 MiB.
BITS = 20
#: Each byte in lower case, or 0 for an ASCII character that ends a word.
_LOWER = np.array([ord(chr(b).lower()) * chr(b).isalnum() if b < 128 else b for b in range(256)], np.uint8)


def _check(data: Array, bounds: Array) -> None:
    require(len(bounds) > 0 and bool((np.diff(bounds, prepend=0, append=len(data)) >= 0).all()), data, bounds)


def fnv1a(data: Array, bounds: Array) -> Array:
    """The 64-bit FNV-1a hash of each data[bounds[i] : bounds[i + 1]]."""
    _check(data, bounds)
    return _fnv(data, bounds)


@compiled
def _fnv(data: Array, bounds: Array) -> Array:
    hashes = np.empty(len(bounds) - 1, np.uint64)
    for i in range(len(hashes)):
        state = FNV_OFFSET
        for byte in data[bounds[i] : bounds[i + 1]]:
            state = (state ^ np.uint64(byte)) * FNV_PRIME
        hashes[i] = state
    return hashes


def terms(data: Array, bounds: Array, inputs: Array, width: int) -> tuple[Array, Array]:
    """The distinct inputs of the words and word pairs of each text, as the starts and indices of CSR rows.

    `inputs` maps each bucket to an input below `width`, or to −1.
    """
    _check(data, bounds)
    require(inputs.shape == (2**BITS,), inputs)
    words = np.empty(np.diff(bounds).max(initial=0) + 2, np.uint64)
    return _collect(data, bounds, inputs, np.zeros(width + 1, np.uint8), words)


@compiled
def _hash_words(text: Array, words: Array) -> int:
    """A word is a run of letters and digits of any script; each Chinese or Japanese character is one."""
    count, state, inside, at = 0, FNV_OFFSET, False, 0
    while at < len(text):
        byte = _LOWER[text[at]]
        if byte == 0xC2 or byte == 0xE2:  # Latin-1 and general punctuation, such as curly quotes
            at += 1 if byte == 0xC2 else 2
            byte = np.uint8(0)
        elif 0xE3 <= byte <= 0xE9 and at + 2 < len(text):
            words[count] = state
            count += inside
            state, inside = FNV_OFFSET, True
            for k in range(3):
                state = (state ^ np.uint64(text[at + k])) * FNV_PRIME
            at += 2
            byte = np.uint8(0)
        # No branch on the end of a word: it could not be predicted.
        words[count] = state
        count += inside & (byte == 0)
        inside = byte != 0
        state = (state ^ np.uint64(byte)) * FNV_PRIME if inside else FNV_OFFSET
        at += 1
    words[count] = state
    return count + inside


@compiled
def _collect(data: Array, bounds: Array, inputs: Array, seen: Array, words: Array) -> tuple[Array, Array]:
    start, index = np.zeros(len(bounds), np.int64), np.empty(bounds[-1] - bounds[0] + len(bounds), np.int32)
    shift = np.uint64(64 - BITS)
    for row in range(len(start) - 1):
        count = _hash_words(data[bounds[row] : bounds[row + 1]], words)
        first = end = start[row]
        for k in range(count):
            index[end + k] = inputs[words[k] * GOLDEN >> shift]
        for k in range(1, count):
            pair = words[k - 1] * FNV_PRIME + words[k] * GOLDEN
            index[end + count + k - 1] = inputs[pair * GOLDEN >> shift]
        seen[0] = 1  # The −1 of an unknown term lands here, so it counts as seen already.
        for k in range(first, first + 2 * count - 1):
            term = index[end] = index[k]
            if not -1 <= term < len(seen) - 1:
                raise ValueError("A bucket is mapped to an input that does not exist.")
            end += 1 - seen[term + 1]
            seen[term + 1] = 1
        for k in range(first, end):
            seen[index[k] + 1] = 0
        start[row + 1] = end
    return start, index[: start[-1]]
