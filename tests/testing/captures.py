"""The models and captures that real Torch7 made: see utils/record_captures.py."""

import nn
from tests.cases.recorded import FIXTURES, read_with_torchfile


def model(name):
    return nn.load(FIXTURES / f"{name}.t7")


def capture(name):
    return FIXTURES / f"{name}.capture.t7"


def capture_table(name):
    """A capture as a mapping that a test may edit."""
    return read_with_torchfile(capture(name))


def layer(net, path):
    for position in path.split("."):
        net = net.get(int(position))
    return net


def statuses(report, section="layer"):
    return {row.place: row.status for row in report.rows if row.section == section}


def notes(report):
    return {row.place: row.note for row in report.rows if row.status == "unchecked"}
