"""Searches, sorts, strings and transformed helpers in staged code, against plain Python."""

import bisect
import math

import numpy as np
import pytest

import fandhe as fd
from tests.adapt.control.comparing import POINTS, as_vector, loss_of, replayed, slopes

EDGES = [-0.5, 0, 0, 0.5, 1, 1, 1.5]
DNA, OTHER = "GATTACAGGCTA", "GCATGCUTTAGA"


def bisections(x):
    out = np.zeros((12, 5))
    for i, v in enumerate(x):
        tie = np.round(2 * v) / 2
        out[i, :2] = bisect.bisect_left(EDGES, tie), bisect.bisect_right(EDGES, tie)
        out[i, 2:] = bisect.bisect(x, v), bisect.bisect(EDGES, v, 2, hi=5), bisect.bisect_left(list(x), 0.5)
    return out * x[0]


def places_and_counts(x):
    total = 0.0
    for i in range(10):
        scores = [x[i], x[i + 1], 0.5, x[i + 1]]
        total += i * x[scores.index(max(scores))] + (1, 2, 1).count(int(x[i] + 1))
    return total


def sorts(x):
    pairs = [(int(v), i) for i, v in enumerate(x[:6])]
    values = [x[0], 0.5, x[1], x[2]]
    values.sort(reverse=True)
    return [
        *values,
        *sorted(x[:6], key=int),
        *sorted(x[:6], key=int, reverse=True),
        *sorted(pairs, reverse=True),
        *sorted([x[:2], x[2:4], x[4:6]], key=lambda p: p @ p),
        *sorted(range(5), key=lambda i: -x[i]),
        *sorted([3, 1, 2], key=lambda i: -i),
    ]


def median_filter(x):
    for i in range(1, 11):
        x[i] += sorted(x[i - 1 : i + 2].tolist())[1]
    return x


def first_items(x):
    total = next(n for n in range(5) if n > 2) * x[0]
    for v in x:
        total += v * next((j for j in range(12) if x[j] > v), -1) + next(w for w in x if w >= v)
    return total + next((x[i] * x[j] for i in range(12) for j in range(i) if x[i] + x[j] > 3), 0.0)


def alignment(x):
    best = np.zeros((13, 13))
    for i in range(1, 13):
        for j, letter in enumerate(OTHER, 1):
            score = x[i - 1] if DNA[i - 1] == letter else -0.3 * x[j - 1]
            best[i, j] = max(best[i - 1, j - 1] + score, best[i - 1, j] - 0.21, best[i, j - 1] - 0.37)
    return best[-1]


def letters(x):
    weights, counts, previous = {"A": 1.0, "C": x[0], "G": 3.0, "T": -1.0}, dict.fromkeys("ACGT", 0.0), ""
    for i, (letter, v) in enumerate(zip(reversed(DNA), x, strict=True)):
        counts[letter] += weights[letter] * (math.sin, math.cos)[i % 2](v) + (letter in "AG")
        counts["A"] += (previous != letter) + 2 * (letter == "T")
        previous = letter
    return list(counts.values())


def shifts(x):
    a = x.reshape(3, 4)
    for i in range(12):
        a = 0.5 * a + np.roll(a, i - 20) + np.roll(a, (i, 1), (1, 0)) - np.roll(a, int(3 * x[i]), axis=(0, 1))
    return a


@fd.adapt
def _adapted(x, i):
    x[i] += 0.5 * x[i - 1]


def _cube(v):
    return v**3


def transformed_helpers(x):
    for i in range(12):
        _adapted(x, i)
        x[i] = np.sin(fd.grad(_cube)(x[i]) + fd.jit(_cube)(x[i]))
    return x


def last_letter(x):
    for i, letter in enumerate(DNA):  # noqa: B007
        x[i] *= 2
    return x * ord(letter.lower())


def letters_as_text(x):
    for i in range(12):
        x[i] *= {"GG": 2, "TT": 3}.get(f"{DNA[i]}{DNA[i - 1]}", 1)
    for i, letter in enumerate(DNA):
        x[i] += str(letter) == "A"
    for i, letter in enumerate(DNA):
        x[i] += np.array([letter])[0] == "A"
    for i, letter in enumerate(DNA):
        x[i] += [letter, "G"] == ["A", "G"] or (letter, "A") in [("T", "A")]
    for i, letter in enumerate(DNA):
        x[i] += "ACGT".index(letter) + ["A", "C", "G", "T"].index(letter) + ord(letter)
    for i, letter in enumerate(DNA):
        x[i] += isinstance(letter, str) + np.isscalar(letter)
    for i, letter in enumerate(DNA):
        x[i] += np.array(letter).dtype.kind == "U"
    for i, letter in enumerate(DNA):
        x[i] += letter.__class__ is str
    for i, letter in enumerate(DNA):
        x[i] += np.sum(np.array(list(OTHER)) == letter)
    for i, letter in enumerate(DNA):
        match letter:
            case "A" | "T":
                x[i] += 1
            case str():
                x[i] += 2
    for i, letter in enumerate(OTHER):
        try:
            x[i] *= {"A": 1, "C": 2, "G": 3, "T": 4}[letter]
        except KeyError:
            x[i] = 0
    return x


def helper_with_a_side_effect(x):
    seen = []

    @fd.adapt
    def note(v):
        seen.append(v)

    for v in x:
        note(v)
    return seen


def transformed_helper_that_counts(x):
    calls = np.zeros(1)

    def energy(v):
        calls[0] += 1
        return v**3

    for i in range(12):
        x[i] = fd.grad(energy)(x[i]) * calls[0]
    return x


ROLLED = [bisections, places_and_counts, median_filter, alignment, letters, shifts, transformed_helpers]


@pytest.mark.parametrize(
    "program",
    [
        *ROLLED,
        sorts,
        first_items,
        last_letter,
        letters_as_text,
        helper_with_a_side_effect,
        transformed_helper_that_counts,
    ],
)
def test_values_are_pythons(program):
    function = as_vector(program)
    tape = fd.make_tape(fd.adapt(function))(POINTS[0])
    for x in POINTS:
        np.testing.assert_allclose(tape(x)[0], function(x), rtol=1e-10)
    if program in ROLLED:
        assert {note.reason for note in tape.loops if not note.rolled} <= {"it is short"}


@pytest.mark.parametrize("program", [sorts, first_items, shifts])
def test_gradients_match_differences(program):
    loss, x = loss_of(program), POINTS[1]
    np.testing.assert_allclose(replayed(fd.grad(loss), x)(x), slopes(loss, x), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda x: [1.0, 2.0].index(x[0]), "not in the sequence"),
        (lambda x: sorted(x)[0], "NaN"),
        (lambda x: next(v for v in x if v > 9), "no item"),
    ],
)
def test_what_has_no_answer_raises(program, message):
    x = np.array([0.0, np.nan, 1.0])
    with pytest.raises(ValueError, match=message):
        replayed(program, x)(x)


WEIGHTS = np.array([1.0, 2.0, 4.0])


def windows(x):
    top, total, last = 9 + 3 * (x[0] > 0), 0.0, np.ones(3)
    while top >= 3:
        part = x[top - 3 : top]
        a, b, c = part
        total += a * b + c + math.hypot(*part) + np.convolve(part, last)[2] + np.einsum("i,i", part, WEIGHTS)
        last = np.cross(part, last) if a > 0 else part
        top -= 3
    return total + np.roll(x[top : top + 4], 1)[0], last


def selections(x):
    ends = np.argsort(x)[:3]
    chosen = x[x <= x[ends[2]]]
    a, b, c = chosen
    products = [p * q for p, q in [chosen[1:], x[ends.min() : 12][:2]]]
    return a * b - c, np.linalg.solve(np.diag(WEIGHTS), chosen), np.cross(chosen, WEIGHTS), products


@pytest.mark.parametrize("program", [windows, selections])
def test_a_traced_length_is_taken_to_be_what_its_use_needs(program):
    function = replayed(as_vector(program), POINTS[0])
    for x in POINTS:
        np.testing.assert_allclose(function(x), as_vector(program)(x), rtol=1e-12)


@pytest.mark.parametrize(
    "use", [lambda part: sum(a * b for a, b in [part]), lambda part: np.roll(part, 1)[0]]
)
def test_a_slice_that_is_cut_short_where_its_length_was_assumed_raises(use):
    function = replayed(lambda x, i: use(x[i : i + 2]), POINTS[0], 0)
    assert function(POINTS[0], 10) == use(POINTS[0, 10:])
    with pytest.raises(ValueError, match="length 2, but it has another"):
        function(POINTS[0], 11)


def test_a_loop_whose_known_slices_are_cut_short_is_unrolled():
    def program(x):
        total = 0.0
        for i in range(len(x)):
            total += np.roll(x[i : i + 3], 1)[0]
        return total

    assert np.isclose(replayed(program, POINTS[0])(POINTS[1]), program(POINTS[1]))


def test_adapted_code_is_not_advised_to_use_adapt():
    with pytest.raises(fd.errors.TracerConversionError) as caught:
        replayed(lambda x: list(x[x > 0])[1], POINTS[0])
    assert "in fd.adapt" not in str(caught.value)


def eliminated(rows):
    for k in range(4):
        p = max(range(k, len(rows)), key=lambda i: abs(rows[i][k]))
        rows[k], rows[p] = rows[p], rows[k]
        for i in range(k + 1, len(rows)):
            factor = rows[i][k] / rows[k][k]
            for j in range(k, 4):
                rows[i][j] -= factor * rows[k][j]
    rows[0][1] += 1
    return np.array(rows)


def shuffled(rows):
    total = 0.0
    for i in range(1, 10):
        first = rows[0]
        if rows[i][2] > 0:
            rows[0], rows[i] = rows[i], rows[0]
        first[1] += i
        total += i * rows[0][1] + sum(rows[-1])
    return total + np.array(rows)


def repeated(rows):
    for i in range(1, 10):
        rows[i][i % 4] *= 2
        rows[i] = rows[5 * i % 11]
    rows[1][0] = 7.0
    return np.array(rows)


@pytest.mark.parametrize("use", [eliminated, shuffled, repeated])
@pytest.mark.parametrize(("count", "row"), [(11, list), (33, np.array)])
def test_the_rows_of_a_list_change_places(use, count, row):
    def program(x):
        return use([row(np.sin(x[:4] * k + x[4:8])) for k in range(count)])

    np.testing.assert_allclose(replayed(program, POINTS[0])(POINTS[1]), program(POINTS[1]), atol=1e-9)


def test_a_row_that_data_leaves_at_two_places_raises():
    def program(x):
        rows = [[v, v] for v in x]
        for i in range(len(x)):
            rows[i] = rows[int(x[i] > 0)]
        return rows[3][1]

    with pytest.raises(fd.errors.AliasingError, match="one row at two places"):
        replayed(program, POINTS[0])(POINTS[0])


def write_a_row(rows, k):
    rows[k][0] += 5.0
    rows[k][k] = 2 * rows[k][0]
    return 0.0


def read_after_a_write(rows, k):
    row = rows[k]
    rows[1][0] = 5.0
    return row[0] + sum(row)


def write_in_a_loop(rows, k):
    row = rows[k]
    for i in range(20):
        row[i % 3] += rows[1][0]
    return np.array(row)


@pytest.mark.parametrize("use", [write_a_row, read_after_a_write, write_in_a_loop])
def test_a_row_at_a_traced_index_is_the_row_itself_outside_a_loop_too(use):
    def program(x):
        rows = [list(row) for row in x.reshape(4, 3)]
        return use(rows, int(x[0] > 0)) + np.array(rows)

    for x in (POINTS[0], -POINTS[0]):
        np.testing.assert_allclose(replayed(program, POINTS[0])(x), program(x))


def test_a_row_at_a_traced_index_cannot_be_changed_as_a_whole():
    with pytest.raises(fd.errors.AliasingError):
        replayed(lambda x: [[x[0], x[1]], [x[2], x[3]]][int(x[0] > 0)].reverse(), POINTS[0])
