"""Names what a file is when it is not a .t7, and says what to do about it."""

from __future__ import annotations

import re

HEAD_SIZE = 4096

_PYTORCH = "which PyTorch's own torch.load opens. PyTorch users often name such files .t7"
_ARCHIVE = "Unpack it, and open the .t7 file inside"
_AGAIN = "Download the file again, from a direct (raw) link"
_TEXT = rb"[^\x00-\x08\x0e-\x19\x1c-\x1f]"

# The first pattern that matches the start of the file decides.
_KNOWN = [
    (rb"\Z", "empty. The download or the save that made it failed; get it again"),
    (rb"\x00+\Z", "all zeros at its start. The download or the save that made it did not finish; get it again"),
    (
        rb"(\xef\xbb\xbf)?version https://(git-lfs|hawser)\.",
        "a Git LFS pointer to the real file. Run `git lfs pull` in its repository, or download the file itself",
    ),
    (rb"[./]*(git/)?annex/objects/", "a git-annex pointer to the real file. Run `git annex get` on it"),
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|meta|script|title)", f"an HTML page. {_AGAIN}"),
    (rb"\s*<\?xml", f"an XML or HTML page, perhaps a server's error. {_AGAIN}"),
    (rb"PK\x03\x04.{26,300}(\.pkl|/version|/byteorder|/\.format_version)", f"a PyTorch zip archive, {_PYTORCH}"),
    (rb"PK\x03\x04.{26,300}\.npy", "a NumPy .npz (zip) archive, which numpy.load opens"),
    (rb"PK(\x03\x04|\x05\x06)", f"a zip archive. {_ARCHIVE}. If PyTorch saved it, its own torch.load opens it"),
    (rb".{257}ustar.*sys_info|sys_info.{249}ustar", f"an early PyTorch tar archive, {_PYTORCH}"),
    (rb".{257}ustar", f"a tar archive. {_ARCHIVE}. If PyTorch saved it, its own torch.load opens it"),
    (rb"\x80[\x02-\x05](\x95.{8})?\x8a\x0al\xfc\x9cF", f"a PyTorch pickle, {_PYTORCH}"),
    (
        rb"\x80[\x02-\x05]|\([dl]p\d\n|c[\w.]+\n\w+\n[p(q]|[}\]]q[\x00\x01]",
        "a Python pickle, which is never opened here because it can run code. "
        "If you trust it, try PyTorch's torch.load or pickle.load",
    ),
    (rb"\x93NUMPY", "a NumPy .npy array, which numpy.load opens"),
    (rb"(.{512})?\x89HDF\r\n", "an HDF5 file, which h5py opens"),
    (rb"MATLAB \d", "a MATLAB file, which scipy.io.loadmat opens"),
    (rb'.{4}\x00{4}\{"', "a safetensors file, which the safetensors package opens"),
    (rb"\x08[\x01-\x0f][\x12\x3a]", "probably an ONNX model, which ONNX Runtime runs"),
    (rb"7z\xbc\xaf", f"a 7z archive. {_ARCHIVE}"),
    (rb"Rar!\x1a", f"a RAR archive. {_ARCHIVE}"),
    (rb"\x28\xb5\x2f\xfd", "compressed with zstd. Decompress it first; only gzip, bzip2 and xz are read directly"),
    (rb"\x1f\x8b|BZh\d|\xfd7zXZ", "compressed twice. Decompress it once"),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a", "an image. Check the order of the arguments"),
    (rb"\x1bL(ua|J)", "compiled Lua code. Only files written by torch.save can be read"),
    (rb"\xff\xfe|\xfe\xff", "plain text in UTF-16. If it was an ASCII .t7, a text tool rewrote it; get the original"),
    (
        rb"[\w./-]+\.(t7|net|th)\Z",
        "plain text that holds only a path, as a symbolic link does after a download or a Windows checkout. "
        "Open the file that it names",
    ),
    (_TEXT + rb"+\Z", f"plain text. Look at it in an editor: it may be a server's error or a script. {_AGAIN}"),
]


def identify(head: bytes) -> str:
    """What a file with these first bytes is, to follow the words "it is"."""
    found = (verdict for pattern, verdict in _KNOWN if re.match(pattern, head, re.DOTALL))
    return next(found, f"of an unknown kind, beginning with the bytes {head[:8].hex(' ')}. Check where it came from")
