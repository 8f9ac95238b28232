"""Values survive to the last bit on each path through the reader: in blocks, mapped, in tables."""

import math
import struct

import numpy as np
import pytest

import nn
from tests.t7.spelling import number, storage, table, tensor


def big_endian_storage(kind, elements):
    names = [struct.pack(">i", len(name)) + name for name in (b"V 1", b"torch.%sStorage" % kind)]
    stored = elements.astype(elements.dtype.newbyteorder(">"))
    return struct.pack(">ii", 4, 1) + b"".join(names) + struct.pack(">q", elements.size) + stored.tobytes()


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("count", [3, 5_000_000])
def test_a_big_endian_storage_of_any_length(count, mmap, tmp_path):
    elements = np.resize(np.arange(1, 30_000, dtype="int16"), count)
    (tmp_path / "big.t7").write_bytes(big_endian_storage(b"Short", elements))
    assert np.array_equal(nn.load(tmp_path / "big.t7", mmap=mmap), elements)


def test_negative_zero_in_a_table_keeps_its_sign():
    values = nn.load(table(1, number(1), number(-0.0), number(2), number(0.0)))
    assert [math.copysign(1, value) for value in values] == [-1, 1]


def test_a_view_that_its_offset_pushes_past_the_storage():
    with pytest.raises(nn.FormatError, match="outside its storage of 3"):
        nn.load(tensor(1, [2], [1], 3, storage(2, 1, 2, 3)))
