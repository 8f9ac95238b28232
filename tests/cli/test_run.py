import os
import struct
import sys
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest

import nn
from tests.cases.recorded import assert_close, read_with_torchfile, recorded_case
from tests.cli.running import t7
from tests.support.models import chain

Image = pytest.importorskip("PIL.Image")

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
PLANES = PIXELS.transpose(2, 0, 1) / 255


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PIXELS).save("x.png")
    np.save("x.npy", PLANES)


def run(model, *arguments, output="y.npy", status=0):
    """The output, or the message if the command is meant to fail."""
    nn.save("model.t7", model)
    printed = t7("run", "model.t7", *arguments, "-o", output, status=status)
    if status:
        return printed
    if output.endswith(".png"):
        return np.asarray(Image.open(output))
    return np.load(output) if output.endswith(".npy") else None


def test_torch7s_numbers_through_every_format(cupy):
    case = recorded_case("format/ascii-gModule-1")
    x, h = case.input()
    np.save("a.npy", np.asfortranarray(x))
    np.save("b.npy", h.astype(">f8"))
    np.savez("both.npz", x, h)
    np.savez_compressed("named.npz", x=x, h=h)
    nn.save("both.t7", [x, h], "ascii")
    for inputs in ["a.npy", "b.npy"], ["both.npz"], ["named.npz"], ["both.t7"], [case.reference_path, "--device=cuda"]:
        t7("run", case.path, *inputs, "-o", "y.npy")
        t7("run", case.path, *inputs, "-o", "y.t7")
        for output in np.load("y.npy"), read_with_torchfile("y.t7"):
            assert_close(output, case.ref["output"], case.tolerance)


def test_advice_on_a_wrong_shape():
    np.save("last.npy", np.zeros((8, 8, 3)))
    model = nn.SpatialConvolution(3, 2, 5, 5)
    assert "got 3x4x6, channels first. --resize" in run(model, "x.png", status=2)
    assert "channels before" in run(model, "last.npy", status=2)
    assert "channels" not in run(model, "x.npy", status=2)
    model = chain(model)
    model.modules.append(nn.t7.Record("my.Layer", 1, [nn.t7.Table(weight=PLANES)]))
    assert "my.Layer" in run(model, "x.npy", status=2)


def test_a_table_output():
    model = nn.ConcatTable().add(nn.Identity()).add(nn.ConcatTable().add(nn.MulConstant(2)).add(nn.MulConstant(3)))
    assert ".npz" in run(model, "x.npy", status=2)
    np.testing.assert_array_equal(run(model, "x.npy", "--select", "2.1"), 2 * PLANES)
    run(model, "x.npy", output="y.npz")
    np.testing.assert_array_equal(run(chain(nn.SelectTable(2), nn.SelectTable(2)), "y.npz"), 3 * PLANES)


def test_whole_numbers_suit_a_float_model():
    np.save("whole.npy", [1, 2])
    model = nn.Linear(2, 1).float()
    model.weight.fill(0.5), model.bias.zero()
    np.testing.assert_array_equal(run(model, "whole.npy"), np.float32([1.5]), strict=True)


@pytest.mark.parametrize("input", ["x.npy", "x.png"])
def test_a_batch_axis_is_added_where_needed(input):
    needs_one = nn.Transpose([3, 4])
    np.testing.assert_array_equal(run(needs_one, input), PLANES.transpose(0, 2, 1))
    assert "Transpose" in run(needs_one, input, "--no-batch", status=2)
    np.testing.assert_array_equal(run(nn.Max(1), input), PLANES.max(0))
    np.testing.assert_array_equal(run(nn.Max(2), input, "--batch"), PLANES.max(0))


def test_an_image_is_a_batch_of_one_where_both_would_run():
    joined = run(nn.Concat(2).add(nn.Identity()).add(nn.Identity()), "x.png")
    np.testing.assert_array_equal(joined, np.concatenate([PLANES, PLANES]))


def test_image_options_in_order_and_undone():
    options = "x.png", "--bgr", "--scale", "255", "--mean", "1,2,3", "--std", "4"
    np.testing.assert_allclose(run(nn.Identity(), *options), (PIXELS[..., ::-1] - [1, 2, 3]).transpose(2, 0, 1) / 4)
    np.testing.assert_array_equal(run(nn.Identity(), *options, output="y.png"), PIXELS)
    np.testing.assert_array_equal(run(nn.MulConstant(-2), "x.png", "--output-range=0,-2", output="y.png"), PIXELS)
    assert run(nn.MulConstant(1000), "x.png", output="y.png")[PIXELS > 0].min() == 255


def test_resizing():
    Image.new("RGB", (5, 9), (51, 102, 255)).save("flat.png")
    resized = run(nn.Identity(), "flat.png", "--resize", "3x2")
    np.testing.assert_allclose(resized, np.tile([[[0.2]], [[0.4]], [[1]]], (2, 3)), 1e-6)


def test_an_image_reads_the_same_however_it_was_saved():
    grey = Image.fromarray(PIXELS[..., 0])
    turned = Image.Exif()
    turned[0x0112] = 6  # the orientation
    model = nn.SpatialConvolution(3, 1, 1, 1)
    model.weight.fill(1), model.bias.zero()
    for image, options in [
        *[(grey.convert(mode), {}) for mode in ("L", "LA", "P", "RGB", "RGBA")],
        (Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257), {}),
        (grey.rotate(90, expand=True), {"exif": turned}),
    ]:
        image.save("grey.PNG", **options)
        np.testing.assert_allclose(run(model, "grey.PNG"), 3 * PLANES[:1])


def png_of_16_bits(levels):
    """Pillow cannot write one. Each row has the Sub filter, so that decoding depends on the size of a pixel."""

    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    height, width, bands = levels.shape
    rows = np.diff(levels.astype(">u2").view(np.uint8), axis=1, prepend=np.uint8(0))
    header = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[bands], 0, 0, 0)
    data = zlib.compress(b"".join(b"\1" + row.tobytes() for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", data) + chunk(b"IEND", b"")


@pytest.mark.parametrize("bands", [2, 3, 4])
def test_a_png_keeps_all_16_bits(bands):
    levels = np.random.default_rng(0).integers(0, 65536, (4, 6, bands))
    Path("deep.png").write_bytes(png_of_16_bits(levels))
    got = run(nn.Identity(), "deep.png", "--channels", bands)
    np.testing.assert_array_equal(got, levels.transpose(2, 0, 1) / 65535)


def warnings_of(image):
    nn.save("model.t7", nn.Identity())
    return t7("run", "model.t7", image, "-o", "y.npy").splitlines()[:-1]


def save_tiff(name, data, width, bits, bands=1, zero_is_white=False, signed=False):
    """One row. Pillow cannot write most of these."""
    photometric = 2 if bands == 3 else 0 if zero_is_white else 1
    tags = {256: width, 257: 1, 258: bits, 262: photometric, 273: 8, 277: bands, 279: len(data), 339: 1 + signed}
    directory = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + len(data))
    Path(name).write_bytes(header + data + struct.pack("<H", len(tags)) + directory + bytes(4))


@pytest.mark.parametrize(
    ("bits", "data", "zero_is_white", "levels"),
    [
        (8, bytes([1, 255]), True, [254, 0]),
        (12, bytes.fromhex("001fff"), False, [1, 4095]),
        (16, struct.pack("<2H", 1, 40000), False, [1, 40000]),
        (16, struct.pack("<2H", 1, 40000), True, [65534, 25535]),
        (32, struct.pack("<2I", 1, 4 * 10**9), False, [1, 4 * 10**9]),
    ],
)
def test_a_grey_tiff_of_any_depth_runs_from_black_to_white(bits, data, zero_is_white, levels):
    save_tiff("grey.tif", data, 2, bits, zero_is_white=zero_is_white)
    assert warnings_of("grey.tif") == []
    np.testing.assert_allclose(np.load("y.npy").ravel(), np.divide(levels, 2**bits - 1), atol=1e-15)
    high = np.asarray(nn.image.load("grey.tif", 1, "byte"))
    assert high.ravel().tolist() == [level >> (bits - 8) for level in levels]


def test_a_tiff_of_deep_colour_or_signed_levels_gives_a_warning():
    save_tiff("colour.tif", struct.pack("<3H", 0, 0x0102, 0xFFFE), 1, 16, bands=3)
    [warning] = warnings_of("colour.tif")
    assert "only 8 are read" in warning and np.load("y.npy").ravel().tolist() == [0, 1 / 255, 1]
    save_tiff("signed.tif", struct.pack("<2h", -1000, 3000), 2, 16, signed=True)
    [warning] = warnings_of("signed.tif")
    assert "divided by 65535" in warning and np.load("y.npy").ravel().tolist() == [-1000 / 65535, 3000 / 65535]


def test_bits_that_are_lost_give_a_warning():
    Path("deep.ppm").write_bytes(b"P6 1 1 65535\n" + bytes(range(6)))
    [warning] = warnings_of("deep.ppm")
    assert warning.startswith("Warning: deep.ppm has colour of more than 8 bits")
    for name in "x.ppm", "x.tif", "x.gif", "x.bmp", "x.webp":
        Image.fromarray(PIXELS).save(name)
        assert warnings_of(name) == []


@pytest.mark.parametrize("name", ["pages.tif", "pages.gif", "pages.png", "pages.webp"])
def test_further_pages_give_a_warning_of_one_line(name):
    Image.fromarray(PIXELS).save(name, save_all=True, append_images=[Image.fromarray(~PIXELS)], lossless=True)
    assert warnings_of(name) == [f"Warning: {name} has 2 pages or frames, and only the first is read"]
    np.testing.assert_array_equal(np.load("y.npy"), PLANES)


def test_a_large_photograph_is_resized_without_being_held_as_floats():
    pixels = np.random.default_rng(0).integers(0, 256, (2000, 3000, 3), np.uint8)
    Image.fromarray(pixels).save("large.bmp")
    tracemalloc.start()
    got = run(nn.Identity(), "large.bmp", "--resize", "30x20")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * pixels.size
    whole = Image.fromarray(np.float32(pixels[..., 1] / 255)).resize((30, 20), Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(got[1], whole)


def test_colour_turns_grey_for_a_model_of_one_plane():
    model = nn.SpatialConvolution(1, 1, 1, 1)
    model.weight.fill(1), model.bias.zero()
    np.testing.assert_allclose(run(model, "x.png")[0], PIXELS @ [0.299, 0.587, 0.114] / 255)


@pytest.mark.parametrize(("fast", "words"), [("0", "without the compiled kernels"), ("1", "on the compiled kernels")])
def test_explain_tells_which_path_ran(fast, words, monkeypatch):
    pytest.importorskip("llvmlite")
    monkeypatch.setenv("TORCH7_NN_FAST", fast)
    nn.save("model.t7", nn.SpatialConvolution(3, 16, 3, 3).float())
    assert words in t7("run", "model.t7", "x.png", "-o", "y.npy", "--explain")
    assert "kernels" not in t7("run", "model.t7", "x.png", "-o", "y.npy")


def test_keep_training():
    model = nn.SpatialBatchNormalization(3, 0, 0.1, False)
    np.testing.assert_allclose(run(model, "x.png"), PLANES)
    np.testing.assert_allclose(run(model, "x.png", "--keep-training", "batch_norm").std((1, 2)), 1)


def test_the_network_in_a_checkpoint():
    assert run({"opt": {}, "protos": {"rnn": nn.Abs(), "criterion": nn.MSECriterion()}}, "x.npy").shape == PLANES.shape
    several = {"G": nn.Abs(), "nets": [nn.MulConstant(2)]}
    assert "--key: G, nets[1]" in run(several, "x.npy", status=2)
    assert "counts from 1" in run(several, "x.npy", "--key", "nets[0]", status=2)
    np.testing.assert_array_equal(run(several, "x.npy", "--key", "nets[1]"), 2 * PLANES)
    assert "no network" in run({"opt": 1}, "x.npy", status=2)


def test_a_folder_goes_on_past_a_bad_file():
    os.mkdir("in")
    for name in "a.png", "a.bmp", "b.png":
        Image.fromarray(PIXELS).save(f"in/{name}")
    Path("in/broken.png").write_text("not an image")
    Path("in/notes.txt").touch()
    printed = run(nn.CAddTable(), "in", "x.png", output="out", status=2)
    assert "broken.png" in printed
    assert "3 of 4" in printed
    assert sorted(os.listdir("out")) == ["a.bmp.npy", "a.png.npy", "b.npy"]
    np.testing.assert_array_equal(np.load("out/b.npy"), 2 * PLANES)


def test_folders_pair_up_by_name():
    for folder, sign in ("left", 1), ("right", -1):
        os.mkdir(folder)
        for number in 1, 2:
            np.save(f"{folder}/{number}.npy", [sign * number * 1.0])
    run(nn.CSubTable(), "left", "right", "--format", "t7", output="out")
    assert [nn.load(f"out/{number}.t7")[1] for number in (1, 2)] == [2, 4]
    os.rename("right/2.npy", "right/3.npy")
    assert "pair up" in run(nn.CSubTable(), "left", "right", output="out", status=2)


@pytest.mark.parametrize(
    ("arguments", "output", "cause"),
    [
        (["x.npy"], "x.npy", "would be overwritten"),
        (["x.npy"], "model.t7", "would be overwritten"),
        (["x.png", "--format", "png"], ".", "would be overwritten"),
        (["x.npy"], "y.csv", "end its name in"),
        (["."], "y.npy", "must be a folder"),
        (["model.t7"], "y.npy", "order of the arguments"),
        (["objects.npy"], "y.npy", "arrays of numbers"),
        (["five.npy"], "x.png", "not one image"),
        (["x.png", "--mean", "1,2"], "y.npy", "mean has 2 numbers"),
        (["x.png", "--std", "0"], "y.npy", "cannot be 0"),
        (["x.png", "--resize", "0x3"], "y.npy", "positive sizes"),
        (["x.npy", "--mean", "1"], "y.npy", "only to images"),
    ],
)
def test_a_refusal_changes_no_file(arguments, output, cause):
    np.save("objects.npy", np.array([{}]))
    np.save("five.npy", np.ones((5, 6, 6)))
    nn.save("model.t7", nn.Identity())
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert cause in run(nn.Identity(), *arguments, output=output, status=2)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(("package", "mend"), [("PIL.Image", "[image]"), ("cupy", "[cuda12]")])
def test_a_missing_package_names_its_extra(package, mend, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    assert mend in run(nn.Identity(), "x.png", "--device", "cuda" if package == "cupy" else "cpu", status=2)
