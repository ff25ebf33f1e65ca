"""The forms of --box: typed, arrays, and VNN-LIB as people write it."""

import gzip

import numpy as np
import pytest

from netcap import NetcapError
from netcap.data.boxes import read_boxes
from netcap.options import InMemory

LOWER, UPPER = [-0.5, 0.0], [0.25, 2.0]
DECLARATIONS = "(declare-const X_0 Real)\n(declare-const X_1 Real)\n(declare-const Y_0 Real)\n"
LIMITS = "(assert (>= X_0 -0.5))\n(assert (<= X_0 0.25))\n(assert (>= X_1 0))\n(assert (<= X_1 2.0))\n"
PROPERTY = DECLARATIONS + LIMITS


@pytest.fixture
def from_file(tmp_path):
    def read(content, name="property.vnnlib"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_boxes(str(tmp_path / name), (1, 2))

    return read


def limits_of(boxes):
    return boxes.lower.tolist(), boxes.upper.tolist()


def test_every_form_of_one_box_has_the_same_identity(from_file, tmp_path):
    np.savez(tmp_path / "box.npz", lower=np.array([LOWER], np.float32), upper=UPPER)
    forms = ["-0.5:0.25,0:2", " \N{MINUS SIGN}.5 : 25e-2, -0:+2. ", str(tmp_path / "box.npz"), InMemory((LOWER, UPPER))]
    found = [read_boxes(form, (1, 2)) for form in forms]
    found += [from_file(PROPERTY), from_file(gzip.compress(PROPERTY.encode()), "P.VNNLIB.GZ")]
    assert all(limits_of(boxes) == ([LOWER], [UPPER]) for boxes in found)
    assert len({boxes.identity for boxes in found}) == 1
    assert read_boxes("-0.5:0.25,0:2.0000001", (1, 2)).identity != found[0].identity


def test_one_range_is_for_every_entry():
    for form in ("-1:3", InMemory((-1, 3))):
        assert limits_of(read_boxes(form, (1, 2, 2))) == ([[-1] * 4], [[3] * 4])


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ("1:0", "entry 0 of the input has a lower limit above"),
        ("0:1e999", "no finite upper limit"),
        ("0:1,0:1", "2 ranges, but the input's size is 6"),
        ("0,5:1,5", "'0' where a range"),
        ("box.txt", "'box.txt' where a range"),
        ("", "'' where a range"),
        ("absent.npz", "absent.npz"),
        ("absent.vnnlib", "absent.vnnlib"),
        (InMemory((np.zeros((3, 2)), 1)), r"lower has the shape \[3, 2\]"),
        (InMemory(([0, 0, np.nan, 0, 0, 0], 1)), "entry 2 of the input has no finite lower"),
        (InMemory(("0", "1")), "not real numbers"),
        (InMemory({"lower": 0, "high": 1}), "no array 'upper'"),
        (InMemory(3), "box must be"),
    ],
)
def test_a_faulty_box_is_refused_by_name(form, message):
    with pytest.raises(NetcapError, match=message):
        read_boxes(form, (1, 2, 3))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PROPERTY.replace("\n", " ; a (comment\r\n"),
        PROPERTY.replace("\n", ";\r"),
        PROPERTY.replace("\n", "").replace(" (", "("),
        PROPERTY.replace(" ", "\n\t "),
        PROPERTY.replace("(>= X_0 -0.5)", "(<= (- 0.5) X_0)").replace("(<= X_0 0.25)", "(> 2.5E-1 X_0)"),
        "(assert (and (<= (/ (- 1) 2) X_0 0.25) (and (<= 0 X_1 2))))",
        '(set-info :source "a ; b (")\n' + PROPERTY + "(assert (<= X_1 7))(assert (>= X_1 -7))(check-sat)",
    ],
)
def test_a_property_is_read_however_it_is_written(text, from_file):
    boxes = from_file(text)
    assert (limits_of(boxes), boxes.ignores_outputs) == (([LOWER], [UPPER]), False)


@pytest.mark.parametrize(
    "condition",
    [
        "(<= Y_0 Y_1)",
        "(or (and (>= Y_0 1) (<= X_1 2)) (and (<= X_1 2) (not (<= (+ Y_0 Y_1) 0))))",
        # The second branch admits every input.
        "(or (<= X_0 0) (<= Y_0 0))",
    ],
)
def test_a_condition_on_outputs_never_narrows_the_box(condition, from_file):
    boxes = from_file(f"{PROPERTY}(assert {condition})")
    assert (boxes.lower.min(0).tolist(), boxes.upper.max(0).tolist(), boxes.ignores_outputs) == (LOWER, UPPER, True)


def test_an_or_gives_several_boxes_in_any_order(from_file):
    branches = ["(and (<= X_0 0) (= X_1 1))", "(>= X_0 0.125)"]
    first, second = (from_file(f"{PROPERTY}(assert (or {' '.join(each)}))") for each in (branches, branches[::-1]))
    assert sorted(zip(*limits_of(first), strict=True)) == [([-0.5, 1], [0, 1]), ([0.125, 0], [0.25, 2])]
    assert first.identity == second.identity


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PROPERTY + "(assert (<= X_0 X_1))", "line 8: this condition is no box"),
        (PROPERTY + "(assert (<= (+ X_0 X_1) 1))", "line 8: this condition is no box"),
        (PROPERTY + "(assert (<= X_0 Y_0))", "line 8: this condition is no box"),
        (PROPERTY + "(assert (not (<= X_0 0)))", "line 8: this condition is no box"),
        (PROPERTY + "(assert (<= x_0 0))", "line 8: neither 'x_0'"),
        (PROPERTY + "(assert (<= X_2 0))", "line 8: there is an input X_2"),
        (PROPERTY + "(assert (<= X_0 0,1))", "line 8: '0,1' is no number"),
        (PROPERTY + "(assert (<= X_0 (/ 1 0)))", "line 8: .* is no number"),
        (PROPERTY + "(assert (<= X_0 0)\n", "line 8: a parenthesis is never closed"),
        (PROPERTY + "# comment", "line 8: '#' stands outside"),
        (PROPERTY + "(define-fun a () Real 1)", "line 8: this is no declaration"),
        (PROPERTY + "(assert (<= X_0 -1))", "X_0 has a lower limit above"),
        (PROPERTY.replace("(assert (<= X_1 2.0))", ""), "X_1 has no finite upper limit"),
        ("(declare-const X_0 Real)", "inputs up to X_0, but the model's are X_0 to X_1"),
        ("", "X_0 has no finite lower limit"),
        (PROPERTY.encode("utf-16"), "not UTF-8"),
        ("(" * 100, "levels of nesting"),
        (PROPERTY + "(assert (or (<= X_0 1) (<= X_0 2)))" * 9, "512 boxes"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_faulty_property_is_refused_by_line_or_input(content, message, from_file):
    with pytest.raises(NetcapError, match=message):
        from_file(content)


def test_a_packed_property_that_is_cut_off_is_refused(from_file):
    with pytest.raises(NetcapError, match="cut off"):
        from_file(gzip.compress(PROPERTY.encode())[:-9], "property.vnnlib.gz")
