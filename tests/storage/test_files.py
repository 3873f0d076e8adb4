"""Files that fail to save, and files that are not as they were saved."""

import errno
import hashlib
import json
import os
import re
import tempfile
from pathlib import Path

import pytest

import polya
from tests.tables import small


@pytest.fixture
def path(tmp_path):
    polya.fit(small()).save(tmp_path / "fit.json")
    return tmp_path / "fit.json"


def test_a_failed_save_leaves_the_old_file_whole(path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*fit\.json"):
        polya.fit(small(), rho=0.5).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_missing_folder_or_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"fit\.json"):
        polya.fit(small()).save(tmp_path / "none" / "fit.json")
    with pytest.raises(FileNotFoundError, match=r"fit\.json"):
        polya.load(str(tmp_path / "fit.json"))


@pytest.mark.skipif(os.name != "posix", reason="permissions and links")
def test_saving_again_keeps_permissions_and_links(path):
    path.chmod(0o600)
    (link := path.with_name("link")).symlink_to(path)
    polya.fit(small(), rho=0.5).save(link)
    assert (polya.load(path).rho, path.stat().st_mode & 0o777, link.is_symlink()) == (0.5, 0o600, True)


@pytest.mark.skipif(os.name != "posix", reason="permissions")
def test_a_read_only_file_is_left_alone():
    fit, user = polya.fit(small()), os.geteuid()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        fit.save(path := Path(folder, "fit.json"))
        path.write_text("mine")
        path.chmod(0o444)
        # Root may write any file.
        os.seteuid(user or 65534)
        try:
            with pytest.raises(PermissionError, match=r"fit\.json"):
                fit.save(path)
        finally:
            os.seteuid(user)
        assert path.read_text() == "mine"


@pytest.mark.skipif(os.name != "posix", reason="named pipes")
def test_a_named_pipe_is_written_to(path):
    os.mkfifo(pipe := path.with_name("pipe"))
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        polya.fit(small()).save(pipe)
        assert reader.read() == path.read_text()
    assert pipe.is_fifo()


def test_any_cut_or_changed_digit_is_caught(path):
    text = path.read_text()
    changed = [text[:end] for end in range(0, len(text) - 1, 97)] + ["[]", "{}", "[" * 10**5, "\x80\x04"]
    digits = [found.start() for found in re.finditer("[1-8]", text) if found.start() > text.index("sha256") + 6]
    # The last of 17 digits can change without changing the number.
    changed += [text[:k] + "9" + text[k + 1 :] for k in digits if text[k - 1] in "[,:."]
    for damaged in changed:
        path.write_text(damaged, encoding="latin-1")
        with pytest.raises(ValueError, match=r"fit\.json' is damaged"):
            polya.load(path)


def test_spacing_does_not_matter(path):
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True), encoding="utf-8-sig")
    assert polya.load(path).rho == polya.fit(small()).rho


def test_a_later_version_asks_for_an_upgrade(path):
    path.write_text(json.dumps({"format": "polya", "version": 99}))
    with pytest.raises(ValueError, match=r"version 99.*Upgrade polya"):
        polya.load(path)


@pytest.mark.parametrize("model", [{"builtins.print": ["x"]}, {"fit": {}}, {"fit": 1}, {}, 3])
def test_only_known_records_are_built(path, model):
    digest = hashlib.sha256(json.dumps(model, separators=(",", ":")).encode()).hexdigest()
    path.write_text(json.dumps({"format": "polya", "version": 1, "sha256": digest, "model": model}))
    with pytest.raises(ValueError, match="is damaged"):
        polya.load(path)
