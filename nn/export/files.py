"""Writing files so that a failure leaves nothing behind."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from nn.errors import ArgumentError
from nn.t7.files import replacing


@contextmanager
def staged(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path of the same name in a folder of its own. If the block succeeds, the files there move beside `path`."""
    path = Path(path)
    if not path.parent.is_dir():
        raise ArgumentError(f"cannot write {path}: there is no folder {path.parent}")
    try:
        drafts = TemporaryDirectory(prefix=".t7-", dir=path.parent)
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror}") from error
    with drafts as folder:
        yield Path(folder, path.name)
        with ExitStack() as renamed_together:
            for file in list(Path(folder).iterdir()):
                if (target := path.with_name(file.name)).exists() and not target.is_file():
                    raise ArgumentError(f"cannot write {target}: it is not a plain file")
                temporary = renamed_together.enter_context(replacing(target))
                shutil.copymode(temporary, file)  # safetensors leaves a file readable by its owner alone
                shutil.move(file, temporary)
