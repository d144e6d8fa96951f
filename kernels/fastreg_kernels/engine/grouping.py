"""Numbering the distinct labels of a column in the order of their first rows, and sorting by them.

Labels are read through raw addresses, for which the caller vouches.
"""

from itertools import product

from llvmlite import ir

from ..jit import Floats, Int, Ints, Strided, kernel, traced
from ..jit.simd import (
    I8,
    I32,
    I64,
    Variables,
    intrinsic,
    lift,
    loop,
    prefetch,
    read,
    when,
    where,
    write,
)

#: How a column holds its strings of bytes: at a stride, in one of Arrow's three layouts, or as the
#: keys of another table.
FIXED, OFFSETS, LONG_OFFSETS, VIEWS, KEYS = range(5)
#: What is kept of each distinct string. HEAD and TAIL cover all of one with up to 16 bytes.
HASH, HEAD, TAIL, LENGTH, START, ROW = range(6)
KEY = 6
PICKED = 2048
_INLINE = 12  # bytes that a view holds itself


@traced
def _int64(address: int) -> Int:
    return read(address, I64)


@traced
def _int32(address: int) -> Int:
    return read(address, I32).cast("sext", I64)


@traced
def _byte(address: int) -> Int:
    return read(address, I8).cast("zext", I64)


@traced
def _item(values: Strided, i: int) -> Int:
    """Return item i of a vector of signed integers of any size."""
    found = Variables([lift(0)])
    for size in (1, 2, 4, 8):
        with when(values.itemsize == size):
            value = read(values.address + i * values.row_stride, ir.IntType(8 * size))
            found[0] = value.cast("sext", I64)
    return found[0]


@traced
def _mix(mixed: int, word: int) -> Int:
    """Return a hash with one more word mixed in, by multiplicative hashing (Knuth, 1973)."""
    product = (lift(mixed) ^ word) * 0x9E3779B97F4A7C15
    return product ^ product >> 32


@kernel
def code_bytes(
    kind: int,
    index: int,
    data: int,
    width: int,
    validity: int,
    first: int,
    rows: int,
    row: int,
    slots: Ints,
    mask: int,
    keys: Ints,
    count: int,
    codes: Ints,
) -> int:
    """Code `rows` strings from `first` on, which is the column's `row`. Returns the new `count`.

    `index` is the address of the offsets, views or keys, or for FIXED the stride. For VIEWS, `data`
    is that of a list of addresses. A null, which `validity` marks if it is not 0, gets −1.
    `slots` is a hash table of codes + 1, with mask + 1 places. It and `keys` have room for all.
    """
    for i in range(first, first + rows):
        if validity and not _byte(validity + (i >> 3)) >> (i & 7) & 1:
            codes[i - first] = -1
            continue
        if kind == FIXED:
            start, length = data + i * index, width
        elif kind == OFFSETS:
            start, length = data + _int32(index + 4 * i), _int32(index + 4 * i + 4)
            length -= start - data
        elif kind == LONG_OFFSETS:
            start, length = data + _int64(index + 8 * i), _int64(index + 8 * i + 8)
            length -= start - data
        elif kind == KEYS:
            start = _int64(index + 8 * (KEY * i + START))
            length = _int64(index + 8 * (KEY * i + LENGTH))
        else:
            start, length = index + 16 * i + 4, _int32(index + 16 * i)
            if length > _INLINE:
                start = _int64(data + 8 * _int32(start + 4)) + _int32(start + 8)
        head = tail = 0  # Their loads overlap, so that none passes the string's end.
        if length >= 8:
            head, tail = _int64(start), _int64(start + length - 8)
        elif length >= 4:
            head, tail = _int32(start), _int32(start + length - 4)
        elif length:
            head, tail = _byte(start) | _byte(start + (length >> 1)) << 8, _byte(start + length - 1)
        mixed, at = _mix(length, head), 8
        while at < length - 8:
            mixed, at = _mix(mixed, _int64(start + at)), at + 8
        mixed = _mix(_mix(mixed, tail), 0)
        slot = mixed & mask
        while slots[slot]:
            key, at = keys + KEY * (slots[slot] - 1), 8
            if (key[HEAD] == head) & (key[TAIL] == tail) & (key[LENGTH] == length):
                while at < length - 8 and _int64(start + at) == _int64(key[START] + at):
                    at += 8
                if at >= length - 8:
                    break
            slot = (slot + 1) & mask
        if not slots[slot]:
            key = keys + KEY * count
            key[HASH], key[HEAD], key[TAIL], key[LENGTH] = mixed, head, tail, length
            key[START], key[ROW] = start, row + i - first
            slots[slot] = count = count + 1
        codes[i - first] = slots[slot] - 1
    return count


@kernel
def fill_slots(slots: Ints, mask: int, keys: Ints, count: int) -> None:
    """Enter the keys of `code_bytes` in a larger table of zeros."""
    for code in range(count):
        slot = keys[KEY * code + HASH] & mask
        while slots[slot]:
            slot = (slot + 1) & mask
        slots[slot] = code + 1


@kernel
def code_integers(
    values: Strided, low: int, slots: Ints, levels: Ints, count: int, codes: Ints
) -> int:
    """Code integers as `code_bytes` codes strings, and return the new `count`.

    There is a slot for each value from `low` up, and a lower one gets −1.
    """
    for i in range(values.rows):
        value = _item(values, i)
        if value < low:
            codes[i] = -1
            continue
        if not slots[value - low]:
            levels[count] = value
            slots[value - low] = count = count + 1
        codes[i] = slots[value - low] - 1
    return count


@kernel
@traced
def look_up(codes: Strided, low: int, table: Ints, last: int, out: Strided) -> Int:
    """Write table[code − low] for each code, or the `last` entry for a code outside the table.

    Both vectors have signed integers of any size, and they may be the same. Returns the least entry
    that was written, or 0.
    """
    least = Variables([lift(0)])
    for given, size in product((1, 2, 4, 8), repeat=2):
        for i in loop(0, where((codes.itemsize == given) & (out.itemsize == size), codes.rows, 0)):
            code = read(codes.address + i * codes.row_stride, ir.IntType(8 * given))
            place = intrinsic("umin", code.cast("sext", I64) - low, last)
            least[0] = intrinsic("smin", least[0], entry := table[place])
            write(out.address + i * out.row_stride, entry.cast("trunc", ir.IntType(8 * size)))
    return least[0]


@kernel
def count_by_code(codes: Strided, low: int, counts: Ints) -> None:
    """Count the rows of each group, which is code − low. Lower codes are left out."""
    for i in range(codes.rows):
        group = _item(codes, i) - low
        if group >= 0:
            counts[group] += 1


@kernel
def place_by_code(codes: Strided, low: int, first: int, ends: Ints, order: Ints) -> None:
    """Put the numbers of the rows, from `first`, at the `ends` of their groups in `order`."""
    for i in range(codes.rows):
        group = _item(codes, i) - low
        if group >= 0:
            place = ends[group]
            ends[group], order[place] = place + 1, first + i


@kernel
def code_pairs(
    groups: int, starts: Ints, order: Ints, second: Strided, seen: Ints, codes: Ints
) -> int:
    """Code each pair of two groupings by the number of its first row, and count the pairs.

    `starts` and `order` have the rows in the order of the first grouping. `seen` has an entry of −1
    for each of the second's codes, from −1 up, and gets that code's first place in the last group.
    """
    count = 0
    for g in range(groups):
        for at in range(starts[g], starts[g + 1]):
            own = seen + (_item(second, order[at]) + 1)
            is_new = own[0] < starts[g]
            own[0] += is_new * (at - own[0])
            codes[order[at]], count = order[own[0]], count + is_new
    return count


@traced
def _fetch(row: Floats, width: int) -> None:
    for j in loop(0, width + 7, 8):
        prefetch((row + j).address)


@kernel
def add_to_firsts(
    rows: int, firsts: Ints, part: int, mask: int, width: int, table: Floats, picked: Ints
) -> None:
    """Move each row of a table into its group's first, which takes the greater last entry.

    It does one `part` of the groups, of mask + 1, and picks `PICKED` rows at a time.
    """
    for start in range(0, rows, PICKED):
        count = 0
        for i in range(start, min(start + PICKED, rows)):
            picked[count] = i
            count += (firsts[i] >= 0) & (firsts[i] < i) & (firsts[i] >> 6 & mask == part)
        for k in range(count):
            ahead = picked[min(k + 8, count - 1)]
            _fetch(table + ahead * width, width)
            _fetch(table + firsts[ahead] * width, width)
            own, first = table + picked[k] * width, table + firsts[picked[k]] * width
            last = max(first[width - 1], own[width - 1])
            for j in range(width):
                first[j], own[j] = first[j] + own[j], 0.0
            first[width - 1] = last
