"""Write a result to a file, and read it back."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from polya._storage.migrations import migrated
from polya._storage.values import Record, from_plain, to_plain

VERSION = 4

T = TypeVar("T")


class Saved:
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this result to a JSON file, without its rows. `polya.load` reads it, in any later version too.

        Parameters
        ----------
        path
            The file. One that is there already is replaced unless it is read-only, and stays whole if saving fails.
        """
        model = to_plain(self._record())
        contents = {"format": "polya", "version": VERSION, "sha256": _digest(model), "model": model}
        _write(Path(path).expanduser(), _text(contents) + "\n")

    def _record(self) -> Record:
        """With one field, named for the kind of result."""
        raise NotImplementedError


def read(path: str | os.PathLike[str], readers: Mapping[str, Callable[[dict[str, Any]], T]]) -> T:
    """`readers` build each kind of result from its record."""
    name = repr(os.fspath(path))
    damaged = f"{name} is damaged, or is no file that polya saved"
    try:
        contents = json.loads(Path(path).expanduser().read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{damaged}: it is not whole JSON.") from error
    if not isinstance(contents, dict) or contents.get("format") != "polya" or type(contents.get("version")) is not int:
        raise ValueError(f"{damaged}: it does not give its format and version.")
    if contents["version"] > VERSION:
        raise ValueError(
            f"{name} has format version {contents['version']}, and this polya reads up to {VERSION}. Upgrade polya."
        )
    try:
        if contents["version"] >= 1 and contents["sha256"] == _digest(contents["model"]):
            decode = from_plain if contents["version"] >= 3 else migrated
            [(kind, record)] = decode(contents["model"]).items()
            return readers[kind](record)
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"{damaged}: its model cannot be read.") from error
    raise ValueError(f"{damaged}: its contents have changed since it was written.")


def _text(data: Any, sort_keys: bool = False) -> str:
    return json.dumps(data, allow_nan=False, separators=(",", ":"), sort_keys=sort_keys)


def _digest(model: Any) -> str:
    """A changed digit would otherwise give a wrong result in silence. Spacing and the order of keys do not count."""
    return hashlib.sha256(_text(model, sort_keys=True).encode()).hexdigest()


def _write(target: Path, text: str) -> None:
    if target.exists():
        # Renaming would take no heed of the file's permissions, and would put a file in place of a pipe or a device.
        with target.open("a", encoding="ascii") as file:
            if not target.is_file():
                file.write(text)
                return
    _replace(target.resolve(), text)


def _replace(target: Path, text: str) -> None:
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="ascii") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(target)) from error
    finally:
        draft.unlink(missing_ok=True)
