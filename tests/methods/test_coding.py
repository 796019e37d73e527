"""What is coded comes back, in about the bytes that its entropy needs."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from dkde.common.errors import FormatError, LimitError
from dkde.common.methods.entropy_coding import (
    Code,
    read_series,
    read_tree,
    write_series,
    write_tree,
)
from dkde.common.methods.lattice import Blocks, Lattice
from dkde.common.methods.lattice_cells import Cells, Mesh
from dkde.common.summaries.summary import Rows


def random_cells(rng, depth):
    """Distinct keys, clustered by shared first bits, and their counts."""
    bits = rng.random((rng.integers(1, 300), depth)) < rng.choice([0.02, 0.5, 0.98], depth)
    words = np.zeros((len(bits), max(1, -(-depth // 63)) * 63), np.int64)
    words[:, :depth] = bits
    keys = np.unique(words.reshape(len(bits), -1, 63) @ (1 << np.arange(62, -1, -1)), axis=0)
    return keys.T.copy(), rng.integers(1, rng.choice([2, 5, 2**30]), len(keys))


@pytest.mark.parametrize("depth", [0, 1, 7, 62, 63, 64, 126, 127, 500])
def test_a_tree_comes_back(depth):
    for seed in range(30):
        keys, counts = random_cells(np.random.default_rng(seed), depth)
        code = write_tree(keys, counts, depth, 10**6)
        found = read_tree(code, len(counts), int(counts.sum()), depth)
        np.testing.assert_array_equal(found[0], keys)
        np.testing.assert_array_equal(found[1], counts)
        assert write_tree(keys, counts, depth, code.size) == code
        assert not code.size or write_tree(keys, counts, depth, code.size - 1) is None


def test_a_tree_costs_the_entropy_of_a_set():
    keys = np.unique(np.random.default_rng(0).integers(2**30, size=20_000))
    code = write_tree(keys[None] << 33, np.ones(len(keys), np.int64), 30, 10**6)
    assert 8 * code.size < 1.01 * math.log2(math.comb(2**30, len(keys)))


def test_a_series_comes_back():
    for seed in range(50):
        rng = np.random.default_rng(seed)
        scales = 2.0 ** np.linspace(rng.uniform(0, 44), -3, rng.integers(0, 400))
        values = np.rint(scales * rng.standard_normal(len(scales))).astype(np.int64)
        code = write_series(values.copy(), 10**5)
        np.testing.assert_array_equal(read_series(code, len(values)), values)
        assert not code.size or write_series(values, code.size - 1) is None


def test_random_bytes_are_refused_or_give_a_valid_tree():
    rng, refused = np.random.default_rng(0), 0
    for _ in range(2000):
        code = Code(rng.bytes(rng.integers(40)), rng.bytes(rng.integers(40)))
        cells, total, depth = rng.integers(1, 6), rng.choice([5, 9, 2**52]), rng.integers(130)
        with suppress(FormatError):
            assert np.abs(read_series(code, 30)).max() < 2**48
        try:
            _, counts = read_tree(code, int(cells), int(total), int(depth))
        except FormatError:
            refused += 1
        else:
            assert counts.min() > 0
            assert counts.sum() == total
    assert 1000 < refused < 2000


@pytest.mark.parametrize(
    ("damage", "error"),
    [
        ({"cells": 2**40, "count": 2**40}, LimitError),
        ({"cells": 99}, FormatError),
        ({"count": 2**63}, FormatError),
        ({"depth": 10**9}, FormatError),
        ({"spare": b""}, FormatError),
        ({"unit": math.nan}, FormatError),
        ({"weights": np.ones(3)}, FormatError),
        ({"code": Code(b"", b"")}, FormatError),
    ],
)
def test_a_damaged_block_is_refused(damage, error):
    method = Lattice(Mesh((0.0, 0.0), (1.0, 1.0), (2.0**-20,) * 2, (0.1, 0.1)))
    sent = method.finish(Cells.of(Rows(np.random.default_rng(0).random((100, 2))), method.mesh))
    method.check(sent, 2)
    with pytest.raises(error):
        method.check(Blocks((replace(sent.parts[0], **damage),)), 2)


@pytest.mark.parametrize("weights", [None, np.linspace(0.5, 2, 500)])
@pytest.mark.parametrize("digits", [0, 9])
def test_a_block_remembers_what_its_code_holds(weights, digits):
    method = Lattice(Mesh((0.0, 0.0), (64.0, 64.0), (2.0**-30,) * 2, (0.1, 0.1)))
    rows = Rows(np.random.default_rng(0).uniform(0, 64, (500, 2)).round(digits), weights)
    (block,) = method.finish(Cells.of(rows, method.mesh)).parts
    for remembered, decoded in zip(block.content, replace(block).content, strict=True):
        np.testing.assert_array_equal(remembered, decoded, strict=True)
