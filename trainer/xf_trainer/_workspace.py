"""`DIR.partial/`, where a model is made and progress is kept, and its move into place."""

import json
import logging
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from xf_runtime._base import (
    InputError,
    StorePath,
    locked,
    opt,
    read_bytes,
    registered_cleanup,
    replace_folder,
    require_bucket,
    settle_replacement,
    unwritable,
    write_bytes,
)
from xf_runtime._format import (
    CARD_FILE,
    ENGINES_FOLDER,
    PRECISIONS,
    RAW_GRAPH_FILE,
    RAW_SAMPLE_FILE,
    WEIGHTS_FILE,
    graph_name,
    sha256,
    upload_model,
)

logger = logging.getLogger(__name__)

REPORT_FILE = "report.html"
_MARKER = "xf-train.lock"
_ASIDE = "replaced"
_MODEL_FILES = {
    CARD_FILE,
    WEIGHTS_FILE,
    REPORT_FILE,
    ENGINES_FOLDER,
    RAW_GRAPH_FILE,
    RAW_SAMPLE_FILE,
}
_MODEL_FILES |= set(map(graph_name, PRECISIONS))


class Progress:
    """Named snapshots that `--resume` continues from. With no folder, nothing is kept."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder

    def read(self, name: str) -> bytes | None:
        if self.folder is None or not (self.folder / name).exists():
            return None
        return read_bytes(self.folder / name)

    def write(self, name: str, content: bytes) -> None:
        if self.folder is not None:
            write_bytes(self.folder / name, content)

    def discard(self) -> None:
        """Forget a run that would only end the same way if it were resumed."""
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)

    def check_identity(self, run: dict[str, object]) -> None:
        """Record which run this is, or raise if the snapshots belong to another run."""
        text = json.dumps(run, sort_keys=True)
        if self.has_snapshots():
            stored = json.loads(self.read("run.json") or "{}")
            changed = [key for key, value in json.loads(text).items() if stored.get(key) != value]
            if changed:
                raise InputError(
                    f"Cannot resume: the interrupted run differs in its {', '.join(changed)}. "
                    f"Repeat its command, or pass {opt.overwrite(True)} in place of {opt.resume} "
                    "to start again."
                )
            logger.info("Resuming the interrupted run.")
        self.write("run.json", text.encode())

    def check_digest(self, name: str, digest: int) -> None:
        """Record the digest of some rows, or raise if the interrupted run's was another."""
        if self.read(name) not in (None, str(digest).encode()):
            raise InputError(
                "Cannot resume: the interrupted run differs in its data. To start again, leave "
                f"out {opt.resume}, or remove {self.folder}."
            )
        self.write(name, str(digest).encode())

    def has_snapshots(self) -> bool:
        return self.folder is not None and any(self.folder.glob("*.state"))


class Workspace:
    def __init__(self, out: Path, partial: Path, overwrite: bool) -> None:
        self._out, self.folder, self._overwrite = out, partial, overwrite
        self.progress = Progress(partial / "progress")

    def publish(self, files: dict[str, bytes]) -> None:
        out = self._out
        with locked(out):  # xf-export takes the same lock while it writes
            _check_destination(out, self._overwrite)
            dropped = sorted(name for name in _MODEL_FILES - files.keys() if (out / name).exists())
            if isinstance(out, StorePath):
                upload_model(out, files, _MODEL_FILES)
            else:
                new = self.folder / "model"
                shutil.rmtree(new, ignore_errors=True)
                for name, content in files.items():
                    write_bytes(new / name, content)
                replace_folder(new, out, self.folder / _ASIDE, _MODEL_FILES)
        if dropped:
            logger.warning(
                "Removed with the old model: %s. Run xf-export to make them for the new one.",
                ", ".join(dropped),
            )
        shutil.rmtree(self.folder / "progress", ignore_errors=True)


@contextmanager
def open_workspace(folder: Path, *, overwrite: bool, resume: bool = False) -> Iterator[Workspace]:
    """Yield a locked workspace, after checking that the model can be written to `folder`."""
    out = folder.resolve()
    _check_destination(out, overwrite)
    if isinstance(out, StorePath):
        require_bucket(out)
        partial = Path(tempfile.gettempdir(), f"xf-train-{sha256(str(out).encode())[:16]}.partial")
    else:
        partial = out.with_name(f"{out.name}.partial")
    if partial.exists() and not (partial / _MARKER).exists() and not _is_empty(partial):
        raise InputError(f"{partial} is in the way, and xf-train did not make it. Move it.")
    lock = FileLock(partial / "running.lock", timeout=0)
    try:
        partial.mkdir(parents=True, exist_ok=True)
        (partial / _MARKER).touch()
        lock.acquire()
    except Timeout:
        raise InputError(f"Another xf-train is writing {folder}.") from None
    except OSError as error:
        raise unwritable(folder, error) from error
    workspace = Workspace(out, partial, overwrite)

    def tidy() -> None:
        settle_replacement(out, partial / _ASIDE, _MODEL_FILES)
        is_disposable = not workspace.progress.has_snapshots()
        lock.release()
        if is_disposable:
            shutil.rmtree(partial, ignore_errors=True)

    with registered_cleanup(tidy):
        settle_replacement(out, partial / _ASIDE, _MODEL_FILES)  # in case a kill interrupted one
        _check_destination(out, overwrite)
        if workspace.progress.has_snapshots() and not resume:
            if not overwrite:
                raise InputError(
                    f"{partial} holds an interrupted run. Pass {opt.resume} to continue it, or "
                    f"{opt.overwrite(True)} to start again."
                )
            shutil.rmtree(partial / "progress")
        try:
            yield workspace
        except KeyboardInterrupt:
            if workspace.progress.has_snapshots():
                logger.warning("Interrupted. Repeat the command with --resume to continue.")
            raise


@contextmanager
def kept_progress(folder: Path | None) -> Iterator[Progress]:
    """Yield an estimator's progress, which is kept under `folder` until the block succeeds."""
    if folder is None:
        yield Progress()
        return
    progress = _ProgressByRun(folder)
    yield progress
    progress.discard()


class _ProgressByRun(Progress):
    """Progress in a subfolder that is named for the run, so that many fits can share a folder."""

    def __init__(self, root: Path) -> None:
        super().__init__(root / "unnamed")
        self._root = root

    def check_identity(self, run: dict[str, object]) -> None:
        self.folder = self._root / sha256(json.dumps(run, sort_keys=True).encode())[:16]
        super().check_identity(run)


def _is_empty(folder: Path) -> bool:
    return folder.is_dir() and not any(folder.iterdir())


def _check_destination(out: Path, overwrite: bool) -> None:
    if isinstance(out, StorePath):
        names = {path.name for path in out.iterdir()}
        if CARD_FILE not in names and names <= _MODEL_FILES and not out.is_file():
            return  # new, or an upload that was cut short
    elif out.is_mount() or out == Path.cwd():
        raise InputError(f"{out} cannot be replaced by a model. Name a new folder inside it.")
    if not out.exists() or _is_empty(out):
        return
    # Other tools use the card's file name too. It is not parsed, so a damaged one can be replaced.
    card = out / CARD_FILE
    if not (card.is_file() and b'"architecture_version"' in read_bytes(card)):
        raise InputError(
            f"{out} exists and is not a model, so it is left alone. Name a new folder."
        )
    if not overwrite:
        raise InputError(f"{out} already holds a model. Pass {opt.overwrite(True)} to replace it.")
