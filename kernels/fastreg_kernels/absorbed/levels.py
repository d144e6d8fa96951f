"""Counting, peeling, sorting and joining the levels of factors.

A factor's codes are int32, and are passed by address. Levels count from 1: the code 0 marks a row
that is out of the fit.
"""

from ..jit import Floats, Int, Ints, kernel, routine, traced
from ..jit.simd import I32, I64, Value, current, lift, prefetch, write
from ..sparse.entries import entry_code as code_at
from ..sparse.entries import entry_value

#: The integers that describe a *part*, which is a column for each level of a factor: the addresses
#: of the codes and of the rows' values (0 if all are 1), and the number of its first column.
CODES, VALUES, FIRST = range(3)
PART = 3
#: Rows by which the fetching of a place in memory runs ahead.
_LEAD = 16
#: The rows from which `sort_rows` picks its own at a time.
RUN = 2048


@traced
def _set_code(codes: int, i: int, code: int) -> None:
    write(lift(codes) + 4 * i, lift(code).cast("trunc", I32))


@traced
def _fetch(address: int) -> None:
    prefetch(address)


@traced
def _slot(word: int, bits: int) -> Int:
    """Return a word's first place in a table of 2^bits pairs, by multiplicative hashing."""
    mixed = lift(word) * 0x9E3779B97F4A7C15
    return 2 * ((mixed ^ mixed >> 32) * 0xC2B2AE3D27D4EB4F >> 64 - lift(bits))


@traced
def _address(span: Ints, index: int) -> Int:
    return Value(current.builder.ptrtoint(span.pointer(index), I64))


@kernel
def code_words(
    rows: int, words: Ints, slots: Ints, bits: int, found: Ints, count: int, codes: int
) -> int:
    """Code 64-bit words from 1 in the order of their first rows, and return the new `count`.

    `slots` is a hash table of 2^bits pairs of a word and its code, and `found` lists the words.
    Both must have room for every row to be new.
    """
    for i in range(rows):
        _fetch(_address(slots, _slot(words[min(i + _LEAD, rows - 1)], bits)))
        slot = _slot(words[i], bits)
        while (slots[slot] != words[i]) & (slots[slot + 1] != 0):
            slot = (slot + 2) & ((2 << bits) - 1)
        if not slots[slot + 1]:
            found[count] = slots[slot] = words[i]
            slots[slot + 1] = count = count + 1
        _set_code(codes, i, slots[slot + 1])
    return count


@kernel
def count_levels(codes: int, start: int, stop: int, counts: int) -> None:
    """Add each of these rows to its level's count, which is an int32."""
    for i in range(start, stop):
        code = code_at(codes, i)
        _set_code(counts, code, code_at(counts, code) + 1)


@kernel
def add_by_level(
    codes: int, start: int, stop: int, values: Floats, a: int, b: int, sums: Floats
) -> None:
    """Add these rows' values to their levels' sums, times those at any addresses `a` and `b`."""
    for i in range(start, stop):
        sums[code_at(codes, i)] += values[i] * entry_value(a, i) * entry_value(b, i)


@kernel
def gather(order: int, start: int, stop: int, values: int, out: Floats) -> None:
    """Copy the values at the positions in `order`. If their address is 0, they are all 1."""
    for i in range(start, stop):
        _fetch(values + 8 * code_at(order, min(i + 2 * _LEAD, stop - 1)))
        out[i] = entry_value(values, code_at(order, i))


@kernel
def sum_effects(
    parts: Ints, count: int, start: int, stop: int, effects: Floats, out: Floats
) -> None:
    """Write the sum of each of these rows' effects."""
    for i in range(start, stop):
        total = 0.0
        for f in range(count):
            part = parts + PART * f
            total += effects[part[FIRST] + code_at(part[CODES], i)] * entry_value(part[VALUES], i)
        out[i] = total


@kernel
def add_row_numbers(codes: int, rows: int, sums: Ints) -> None:
    """Sum the numbers of each level's rows. For a level of one row, that says which it is."""
    for i in range(rows):
        sums[code_at(codes, i)] += i


@kernel
def peel(parts: Ints, factors: int, counts: Ints, sums: Ints, stack: Ints, size: int) -> None:
    """Give the code 0 to the rows that are alone in a level, until there is none.

    `counts` and the `sums` of row numbers are by column, and `stack` starts with `size` columns
    that have one row. A column is pushed once at most, so the time is linear.
    """
    while size:
        size -= 1
        if counts[stack[size]] != 1:
            continue
        row = sums[stack[size]]
        for f in range(factors):
            part = parts + PART * f
            column = part[FIRST] + code_at(part[CODES], row)
            _set_code(part[CODES], row, 0)
            counts[column] -= 1
            sums[column] -= row
            if counts[column] == 1:
                stack[size] = column
                size += 1


@kernel
def sort_rows(
    codes: int,
    rows: int,
    first: int,
    end: int,
    places: Ints,
    parts: Ints,
    width: int,
    entries: int,
    order: int,
    picked: Ints,
) -> None:
    """Put each row of the levels from `first` to `end` at its level's next place: a counting sort.

    `entries` gets the row's column in `width` parts, and `order` its number, unless that is 0.
    Threads that take different levels never write to the same memory.
    """
    for start in range(0, rows, RUN):
        count = 0
        for i in range(start, min(start + RUN, rows)):
            picked[count] = i
            count += (first <= code_at(codes, i)) & (code_at(codes, i) < end)
        for k in range(count):
            _fetch(entries + 4 * width * places[code_at(codes, picked[min(k + _LEAD, count - 1)])])
            i = picked[k]
            place = places[code_at(codes, i)]
            places[code_at(codes, i)] = place + 1
            if order:
                _set_code(order, place, i)
            for f in range(width):
                part = parts + PART * f
                _set_code(entries, place * width + f, part[FIRST] + code_at(part[CODES], i))


@routine
def _unite(parents: Ints, a: int, b: int) -> bool:
    """Join two nodes' trees under the lesser root, with path halving. Say if they were apart."""
    while parents[a] != a:
        parents[a] = parents[parents[a]]
        a = parents[a]
    while parents[b] != b:
        parents[b] = parents[parents[b]]
        b = parents[b]
    parents[max(a, b)] = min(a, b)
    return a != b


@kernel
def join_pairs(a: int, b: int, rows: int, shift: int, parents: Ints, components: int) -> int:
    """Join each row's level in `a` to that in `b`, plus `shift`. Return the components left."""
    for i in range(rows):
        first, second = code_at(a, i), shift + code_at(b, i)
        if (first != 0) & (parents[first] != parents[second]):
            components -= _unite(parents, first, second)
            if components == 1:
                break
    return components


@kernel
def join_groups(
    entries: int, width: int, starts: Ints, groups: int, parents: Ints, components: int
) -> int:
    """Join the columns that share a group of sorted rows. Return the components left."""
    for group in range(groups):
        for i in range(starts[group] + 1, starts[group + 1]):
            a, b = code_at(entries, (i - 1) * width), code_at(entries, i * width)
            if parents[a] != parents[b]:
                components -= _unite(parents, a, b)
        if components == 1:
            break
    return components
