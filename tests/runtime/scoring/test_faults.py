"""Whatever goes wrong, the earlier output and the model survive."""

import multiprocessing
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
import weakref

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from tests import support
from tests.support import command_line, refusal
from xf_runtime import InputError, ModelError, Predictor
from xf_runtime._backends.table import BACKENDS
from xf_runtime._base.storage import atomic_write, write_bytes
from xf_runtime._base.threads import for_each
from xf_runtime._format.graph_file import seal
from xf_runtime._tables import delimited


@pytest.fixture
def out(tmp_path):
    path = tmp_path / "out" / "scores.csv"
    path.parent.mkdir()
    path.write_text("yesterday")
    return path


@pytest.fixture(scope="module")
def large_csv(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "large.csv"
    pyarrow.csv.write_csv(pa.concat_tables([support.orders()] * 300), path)
    return path


def assert_untouched(out):
    assert list(out.parent.iterdir()) == [out]
    assert out.read_text() == "yesterday"


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM, signal.SIGHUP])
def test_a_kill_in_mid_write(models, large_csv, out, stop):
    command = command_line("xf-score", models("binary"), "-", "--out", out, "--threads", 1)
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup, it would be ignored
    process = subprocess.Popen(command, stdin=subprocess.PIPE)
    signal.signal(signal.SIGHUP, inherited)
    with process:
        process.stdin.write(large_csv.read_bytes()[:5_000_000])  # and the input stays open
        while process.poll() is None and not any(p.stat().st_size for p in out.parent.glob(".*")):
            time.sleep(0.02)
        process.send_signal(stop)
        assert process.wait() != 0
    assert out.read_text() == "yesterday"
    if stop == signal.SIGKILL:  # the next run clears what is left, even if it fails
        refusal("xf-score", models("binary"), large_csv, "--out", out, "--keep", "absent")
    assert_untouched(out)


def test_a_draft_in_use_is_not_cleared(out):
    with atomic_write(out) as file:
        file.write(b"first")
        file.flush()
        write_bytes(out, b"second")
    assert out.read_text() == "first"


def test_a_signal_ends_a_command_that_does_not_answer(out):
    script = """
import sys, time, click, pathlib
from xf_runtime._base import atomic_write
from xf_runtime._cli import Command
@click.command(cls=Command)
def main():
    with atomic_write(pathlib.Path(OUT)):
        while True:
            try:
                print(flush=True)
                time.sleep(100)
            except KeyboardInterrupt:
                pass
main()
""".replace("OUT", repr(str(out)))
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(30) == 1
    assert_untouched(out)


def test_ctrl_c_cancels_the_helpers_before_it_waits_for_them(request):
    # A shell's background job starts with SIGINT ignored.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, earlier))
    cancelled, main, answers = threading.Event(), threading.get_ident(), []
    both = threading.Barrier(2)

    def work(_):
        both.wait()
        if threading.get_ident() != main:
            time.sleep(0.1)
            signal.pthread_kill(main, signal.SIGINT)
            answers.append(cancelled.wait(10))

    with pytest.raises(KeyboardInterrupt):
        for_each(work, [0, 1], 2, cancelled.set)
    assert answers == [True]


def test_a_report_never_vouches_for_scores_that_were_not_written(models, orders_csv, out):
    (report := out.with_name("report.json")).write_text("yesterday")
    out = out.rename(out.with_suffix(".parquet"))  # which is written only as it is closed
    result = subprocess.run(
        command_line("xf-score", models("binary"), orders_csv, "--out", out, "--report", report),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4_000, 4_000)),
    )
    assert result.returncode == 1
    assert [path.read_text() for path in out.parent.iterdir()] == ["yesterday"] * 2


def test_closing_frees_the_backend_though_an_error_is_held(models):
    predictor = Predictor.load(models("binary"))
    backend = weakref.ref(predictor._runner.backends[0])
    with pytest.raises(InputError) as caught:
        predictor.predict(support.with_column(support.orders(n_rows=1), "price", ["dear"]))
    predictor.close()
    assert backend() is None
    assert caught.value.__traceback__


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_waits_until_no_thread_holds_a_backends_lock(models, monkeypatch):
    predictor, rows = Predictor.load(models("binary"), threads=1), support.orders(n_rows=5)
    lock, run = threading.Lock(), predictor._runner.backends[0].run

    def run_locked(rows):
        with lock:
            time.sleep(0.3)
            return run(rows)

    monkeypatch.setattr(predictor._runner.backends[0], "run", run_locked)
    (other := threading.Thread(target=predictor.predict, args=[rows])).start()
    while not lock.locked():
        time.sleep(0.001)
    child = multiprocessing.get_context("fork").Process(target=predictor.predict, args=[rows])
    child.start()
    child.join(20)
    child.kill()
    other.join()
    assert child.exitcode == 0


@pytest.mark.parametrize("name", ["scores.csv", "scores.parquet"])
def test_a_full_disk(models, orders_csv, out, name):
    out = out.rename(out.with_name(name))
    result = subprocess.run(
        command_line("xf-score", models("binary"), orders_csv, "--out", out),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1_000, 1_000)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert name in result.stderr
    assert "Traceback" not in result.stderr
    assert_untouched(out)


@pytest.mark.parametrize("suffix", [".parquet", ".arrow", ".csv.zst", ".csv.zip", ".jsonl.gz"])
def test_a_disk_that_fills_before_the_last_batch(models, large_csv, out, monkeypatch, suffix):
    monkeypatch.setattr("xf_runtime._tables.writers._Columnar._GROUP_BYTES", 1)
    (full := out.with_suffix(suffix)).symlink_to("/dev/full")
    ended = support.invoke("xf-score", models("binary"), large_csv, "--out", full, "--keep", "id")
    assert (ended.exit_code, ended.stderr.count("\n")) == (1, 1), ended.stderr
    assert "No space left" in ended.stderr


def test_a_closed_pipe(models, large_csv):
    command = command_line("xf-score", models("binary"), large_csv, "--out", "-")
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout.readline().startswith("prediction")
        process.stdout.close()
        assert (
            process.stderr.read() == "Error: The output's reader closed the pipe before the end.\n"
        )
    assert process.returncode == 1


def test_an_error_on_the_last_row(models, orders_csv, out, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 2_000)
    with orders_csv.open("a") as file:
        file.write("1,oops,Oslo,30,7,2024-01-01,true,no\n")
    assert "row 601 (line 602)" in refusal("xf-score", models("binary"), orders_csv, "--out", out)
    assert_untouched(out)


def damaged_versions(content):
    yield b""
    yield content[: len(content) // 2]
    for place in np.random.default_rng(0).integers(len(content), size=12):
        flipped = bytearray(content)
        flipped[place] ^= 0x40
        yield bytes(flipped)


@pytest.mark.parametrize(
    ("name", "commands"),
    [
        ("model.onnx", ["xf-score", "xf-inspect"]),
        ("model.json", ["xf-score", "xf-inspect", "xf-export"]),
        ("weights.safetensors", ["xf-inspect", "xf-export"]),
    ],
)
def test_a_damaged_model_is_named(model, orders_csv, out, name, commands):
    for content in damaged_versions((model / name).read_bytes()):
        (model / name).write_bytes(content)
        for command in commands:
            arguments = [orders_csv, "--out", out] if command == "xf-score" else []
            assert f"{name} is damaged" in refusal(command, model, *arguments)
    assert_untouched(out)


def test_models_that_are_absent_newer_or_mixed_up(model, models, tmp_path):
    with pytest.raises(ModelError, match="no such model"):
        Predictor.load(tmp_path / "absent")
    with pytest.raises(ModelError, match="not a model folder"):
        Predictor.load(tmp_path)
    with pytest.raises(ModelError, match=r"xf-export .* --precision fp16"):
        Predictor.load(model, precision="fp16")
    shutil.copy(models("regression") / "model.onnx", model)
    with pytest.raises(ModelError, match="exported from another model"):
        Predictor.load(model)
    card = model / "model.json"
    card.write_text(card.read_text().replace('"format_version": ', '"format_version": 9'))
    with pytest.raises(ModelError, match="Upgrade excelformer"):
        Predictor.load(model)


@pytest.mark.parametrize("name", ["native", "cpu"])
def test_a_backend_that_gives_wrong_answers_refuses_to_serve(models, monkeypatch, name):
    model, run = models("binary"), BACKENDS[name].backend.run
    monkeypatch.setattr(BACKENDS[name].backend, "run", lambda self, rows: run(self, rows) + 2e-4)
    with pytest.raises(ModelError, match="does not give the model's stored predictions"):
        Predictor.load(model, backend=name)


@pytest.mark.parametrize(
    ("whole", "broken"),
    [(b"excelformer.precision", b"excelformer.precisioN"), (b"excelformer.card", b"\xff" * 16)],
)
def test_metadata_that_is_wrong_under_a_right_checksum(model, whole, broken):
    graph = model / "model.onnx"
    graph.write_bytes(seal(graph.read_bytes().replace(whole, broken)))
    with pytest.raises(ModelError, match="metadata cannot be read"):
        Predictor.load(graph)


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        pa.ArrowMemoryError("malloc of size 64 failed"),
        RuntimeError("[ONNXRuntimeError] : 6 : RUNTIME_EXCEPTION : std::bad_alloc"),
        RuntimeError("can't start new thread"),
    ],
    ids=repr,
)
def test_a_lack_of_memory_is_one_line(models, orders_csv, out, monkeypatch, error):
    def fail(*arguments):
        raise error

    monkeypatch.setattr("xf_runtime._tables.delimited.read", fail)
    ended = support.invoke("xf-score", models("binary"), orders_csv, "--out", out)
    assert (ended.exit_code, ended.stderr.count("\n")) == (1, 1)
    assert "out of memory" in ended.stderr
