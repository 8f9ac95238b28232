"""Wrong input is refused where Torch7 refuses it, by an error that names a layer. Otherwise the outputs match."""

import lzma
import tempfile
from pathlib import Path

import numpy as np

import nn
from tests.cases.recorded import FIXTURES, arrays, assert_close, map_arrays, only, read_with_torchfile, recorded_case
from tests.cases.waivers import OTHER_VERDICTS

# utils/recorder/wrong_inputs.lua makes the same changes.
CHANGES = {
    "stacked": lambda x: np.stack([x, x]),
    "flattened": lambda x: x.reshape(-1),
    "narrowed": lambda x: x[..., :1],
    "lengthened": lambda x: np.concatenate([x, x[:1]]),
    "retyped": lambda x: x.astype("float32" if x.dtype == "float64" else "float64"),
    "zeroed": lambda x: x * 0,
    "wrapped": lambda x: [x],
}
# By case and change: a table that holds Torch7's `output`, unless it refused or crashed.
with lzma.open(FIXTURES / "wrong_inputs.t7.xz") as packed, tempfile.TemporaryDirectory() as folder:
    Path(folder, "verdicts.t7").write_bytes(packed.read())
    VERDICTS = read_with_torchfile(Path(folder, "verdicts.t7"))


def accepted(case):
    """The output for each change to the case's last array that is not refused."""
    model, arguments = case.load(), [case.ref[key] for key in ("input", "target") if key in case.ref]
    outputs = {}
    for name, change in CHANGES.items():
        nn.torch.manualSeed(case.ref["seed"])
        try:
            outputs[name] = model.clone().forward(*changed(arguments, change))  # some layers remember an input
        except nn.Error as error:
            assert error.path, name
            assert error.__cause__ is None, name
    return outputs


def changed(value, change):
    return map_arrays(lambda x: change(x.copy()) if x is arrays(value)[-1] else x.copy(), value)


@only(lambda case: str(case) in VERDICTS)
def test_wrong_input(case):
    ours = accepted(case)
    theirs = {name: verdict["output"] for name, verdict in VERDICTS[str(case)].items() if "output" in verdict}
    assert ours.keys() ^ theirs.keys() == OTHER_VERDICTS.get(str(case), {}).keys()
    for name in ours.keys() & theirs.keys():
        assert_close(ours[name], theirs[name], case.tolerance, name)


@only(
    lambda case: (
        case.name.endswith("-1") and case.group not in ("format", "nets", "random") and str(case) not in VERDICTS
    )
)
def test_some_wrong_input_is_refused(case):
    """For the cases that Torch7 was not asked about, such as those of other packages."""
    assert accepted(case).keys() < CHANGES.keys()


def test_every_verdict_has_its_case():
    assert all(map(recorded_case, VERDICTS))
    assert OTHER_VERDICTS.keys() <= VERDICTS.keys()
