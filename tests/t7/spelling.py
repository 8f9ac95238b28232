"""Binary files spelled out by hand, so that the reader is not tested against its own writer alone."""

import struct

NIL = struct.pack("<i", 0)


def ints(*numbers):
    return struct.pack(f"<{len(numbers)}i", *numbers)


def longs(*numbers):
    return struct.pack(f"<{len(numbers)}q", *numbers)


def number(value):
    return struct.pack("<id", 1, value)


def string(text):
    return ints(2, len(text)) + text


def table(index, *keys_and_values):
    return ints(3, index, len(keys_and_values) // 2) + b"".join(keys_and_values)


def header(index, name):
    return ints(4, index, 3) + b"V 1" + ints(len(name)) + name


def storage(index, *values, kind=b"Float", code="f"):
    return header(index, b"torch.%sStorage" % kind) + struct.pack(f"<q{len(values)}{code}", len(values), *values)


def tensor(index, shape, strides, offset, stored, kind=b"Float"):
    return header(index, b"torch.%sTensor" % kind) + ints(len(shape)) + longs(*shape, *strides, offset) + stored
