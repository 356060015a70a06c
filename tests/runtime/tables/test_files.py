"""Files as people save them, through `xf-score`."""

import bz2
import csv
import gzip
import io
import json
import lzma
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from tests import support
from tests.support import invoke, refusal, succeed
from xf_runtime import Predictor
from xf_runtime._tables import delimited

TABLE = support.orders(n_rows=40, seed=1)
FRAME = TABLE.to_pandas()
CSV = FRAME.to_csv(index=False)


def written(folder, name, content):
    path = folder / name
    if callable(content):
        content(path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("orders.csv", CSV)


FILES = {
    "plain.csv": CSV,
    "tabs.tsv": FRAME.to_csv(index=False, sep="\t"),
    "pipes.txt": FRAME.to_csv(index=False, sep="|"),
    "german.csv": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted commas.csv": FRAME.to_csv(index=False, decimal=",", quoting=csv.QUOTE_ALL),
    "excel.csv": "\ufeff" + CSV.replace("\n", "\r\n") + ",,,,,,,\r\n\r\n",
    "old mac.csv": CSV.replace("\n", "\r"),
    "titled.csv": "Orders, by day\n\nprice list\n" + CSV,
    "spaced.csv": CSV.replace(",", ", "),
    "shouted.csv": FRAME.rename(columns=lambda name: f" {name.upper()} ").to_csv(index=False),
    "reordered.csv": FRAME.iloc[:, ::-1].drop(columns="y").assign(note='a\n"b",c').to_csv(),
    "no last newline.csv": CSV.rstrip(),
    "a.csv.gz": gzip.compress(CSV.encode()),
    "a.csv.bz2": bz2.compress(CSV.encode()),
    "a.csv.xz": lzma.compress(CSV.encode()),
    "a.csv.zst": pa.compress(CSV.encode(), "zstd", asbytes=True),
    "a.zip": zipped,
    "a.parquet": lambda path: pq.write_table(TABLE, path, row_group_size=7),
    "typed.parquet": FRAME.convert_dtypes().astype({"city": "category"}).to_parquet,
    "a.arrow": lambda path: pyarrow.feather.write_feather(TABLE, path),
    "a.jsonl": "".join(
        json.dumps({k: v for k, v in row.items() if v is not None}, default=str) + "\n"
        for row in TABLE.to_pylist()
    ),
    "a.xlsx": lambda path: FRAME.to_excel(path, index=False, startrow=2, startcol=1),
}


@pytest.mark.parametrize("name", FILES)
def test_each_way_of_saving_scores_alike(name, score, expected, tmp_path):
    found = score(written(tmp_path, name, FILES[name]), "--keep", "id").to_pydict()
    assert found | {"id": [text.strip() for text in found["id"]]} == expected.to_pydict()


@pytest.mark.parametrize("size", [30, 100, 333])
def test_rows_may_straddle_blocks(size, score, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 80 + size)
    notes = [['5" disk', 'two\nlines, "quoted"\n', ""][i % 3] for i in range(40)]
    path = written(tmp_path, "a.csv", FRAME.assign(note=notes).to_csv(index=False))
    found = score(path, "--keep", "note")
    assert found["note"].to_pylist() == [note or None for note in notes]
    assert found["probability_yes"].equals(expected["probability_yes"])


def test_folders_globs_and_several_inputs_keep_their_order(score, expected, tmp_path):
    lake = tmp_path / "lake"
    lake.mkdir()
    (lake / "_SUCCESS").touch()
    parts = [lake / f"part-{i}.parquet" for i in range(4)]
    for i, path in enumerate(parts):
        pq.write_table(TABLE[10 * i : 10 * i + 10], path)
    for inputs in ([lake], [lake / "*.parquet"], parts):
        assert score(*inputs, "--keep", "id").equals(expected)


def test_a_column_kept_in_folder_names(score, expected, tmp_path):
    pq.write_to_dataset(TABLE, tmp_path / "lake", partition_cols=["city"])
    assert score(tmp_path / "lake", "--keep", "id").sort_by("id").equals(expected)


def test_standard_input_and_output(models, expected, tmp_path):
    command = support.command_line("xf-score", models("binary"), "-", "--out", "-", "--keep", "id")
    result = subprocess.run(command, input=CSV, capture_output=True, text=True, check=True)
    found = pd.read_csv(io.StringIO(result.stdout), dtype={"id": str})
    assert list(found) == ["id", "prediction", "probability_no", "probability_yes"]
    assert found["id"].tolist() == expected["id"].to_pylist()
    np.testing.assert_array_equal(np.float32(found["probability_yes"]), expected["probability_yes"])
    assert "Scored 40 rows" in result.stderr


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("out.csv", lambda path: pd.read_csv(path, dtype=str, keep_default_na=False)),
        ("out.tsv.gz", lambda path: pd.read_csv(path, dtype=str, keep_default_na=False, sep="\t")),
        ("out.jsonl", lambda path: pd.read_json(path, lines=True, dtype=False)),
        ("out.arrow", pd.read_feather),
    ],
)
def test_a_kept_column_comes_out_as_it_went_in(models, tmp_path, name, read):
    ids = ["007", "123456789012345678901234", "1.50", " x ", "NA", 'a,"b"\nc', "é", "1e3"] * 5
    path = written(tmp_path, "a.csv", FRAME.assign(id=ids).to_csv(index=False))
    succeed("xf-score", models("binary"), path, "--out", tmp_path / name, "--keep", "id")
    assert read(tmp_path / name)["id"].tolist() == ids


def test_types_come_from_the_model_not_the_first_block(score, models, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 200)
    frame = FRAME.assign(price=[""] * 15 + ["3"] * 15 + ["30.5"] * 10, size=["7"] * 39 + ["007"])
    found = score(written(tmp_path, "a.csv", frame.to_csv(index=False)))
    assert found.equals(Predictor.load(models("binary")).score(frame))


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv", CSV.splitlines()[0]), ("a.parquet", lambda path: pq.write_table(TABLE[:0], path))],
)
def test_no_rows_give_the_right_columns(score, expected, tmp_path, name, content):
    assert score(written(tmp_path, name, content), "--keep", "id").equals(expected[:0])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_must_be_named(score, refused, expected, tmp_path, encoding):
    path = written(tmp_path, "a.csv", CSV.encode(encoding))
    assert "--encoding" in refused(path)
    assert score(path, "--encoding", encoding, "--keep", "id").equals(expected)


LINES = CSV.splitlines(keepends=True)
BROKEN = {
    "empty.csv": ("", "is empty"),
    "short.csv": (
        "".join([*LINES[:5], "1,2\n", *LINES[5:]]),
        "line 6: 2 cells, but the header has 8",
    ),
    "long.csv": (CSV + LINES[1].replace("\n", ",9\n"), "line 42: 9 cells"),
    "cut.csv": (CSV[:-25], "line 41"),
    "open quote.csv": (CSV.rpartition(",")[0] + ',"no', "never closed"),
    "cut.csv.gz": (gzip.compress(CSV.encode())[:-20], "truncated"),
    "cut.parquet": (FRAME.to_parquet()[:-50], "truncated"),
    "cut.jsonl": (FILES["a.jsonl"][:-9], "line 40"),
    "not.xlsx": (CSV, "not a workbook"),
    "renamed.csv": (CSV.replace("price", "prices"), 'missing column "price" (nearest: "prices")'),
    "twice.csv": (CSV.replace(",y\n", ",age\n"), 'column "age" is duplicated'),
    "word.csv": (
        FRAME.assign(price=["1"] * 39 + ["12 EUR"]).to_csv(),
        'row 40 (line 41), column "price"',
    ),
    "huge.csv": (FRAME.assign(city=["x" * 2**21] + [""] * 39).to_csv(), "limit of 1 MiB"),
    "wide.csv": (LINES[0].strip() + ",x" * 20_000, "limit of 20,000"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_is_refused_with_its_place(name, refused, tmp_path):
    content, message = BROKEN[name]
    error = refused(written(tmp_path, name, content))
    assert name in error
    assert message in error


def test_mistakes_in_the_command(refused, models, orders_csv, tmp_path):
    assert "absent.csv: no such file" in refused(tmp_path / "absent.csv")
    assert "cannot be kept" in refused(orders_csv, "--keep", "prediction")
    before, model = orders_csv.read_bytes(), models("binary")
    assert "is an input" in refusal("xf-score", model, orders_csv, "--out", orders_csv)
    assert orders_csv.read_bytes() == before
    assert "must end in" in refusal("xf-score", model, orders_csv, "--out", tmp_path / "a.pdf")
    assert invoke("xf-score", model, orders_csv, "--out", "-", "--max-drift", "nan").exit_code == 2


@pytest.mark.parametrize("pattern", ["**/*.parquet", "**", "*"])
def test_a_glob_reads_each_finished_file_once(score, expected, tmp_path, pattern):
    for folder in ("day.parquet", "_temporary"):
        (tmp_path / "lake" / folder).mkdir(parents=True)
        pq.write_table(TABLE, tmp_path / "lake" / folder / "part-0.parquet")
    assert score(tmp_path / "lake" / pattern, "--keep", "id").equals(expected)


def test_a_delta_table_needs_its_extra(refused, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    (tmp_path / "lake" / "_delta_log").mkdir(parents=True)
    assert "[delta]" in refused(tmp_path / "lake")


@pytest.mark.parametrize("size", [150, 10_000])
def test_a_stray_quote_does_not_swallow_rows(refused, tmp_path, monkeypatch, size):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", size)
    text = CSV.replace("000001", '"000001').replace("000009", '"000009"')
    assert "line 3: a quote" in refused(written(tmp_path, "a.csv", text))


def test_keeping_columns_under_the_files_own_names(score, tmp_path):
    path = written(tmp_path, "a.csv", FRAME.rename(columns={"size": "SIZE"}).to_csv())
    found = score(path, "--keep", "SIZE", "--keep", "Unnamed: 0")
    assert found["SIZE"].to_pylist() == FRAME["size"].tolist()
    assert found["Unnamed: 0"].to_pylist() == list(map(str, range(40)))


@pytest.mark.parametrize("data_type", [pa.binary(), pa.string()])
def test_kept_bytes_are_not_forced_into_text(refused, tmp_path, data_type):
    ids = pa.array([b"\xff"] * 40).view(data_type)
    pq.write_table(TABLE.set_column(0, "id", ids), tmp_path / "a.parquet")
    assert "Write .parquet" in refused(tmp_path / "a.parquet", "--keep", "id")


def test_half_an_emoji(score, tmp_path):
    path = written(tmp_path, "a.jsonl", FILES["a.jsonl"].replace("000000", "a\\ud83d"))
    assert score(path, "--keep", "id")["id"][0].as_py() == "a\\ud83d"


@pytest.mark.parametrize("labels", [("0.0", "1.0"), ("0,0", "1,0"), ("False", "True")])
def test_labels_come_back_as_written(tmp_path, orders_csv, labels):
    y = [*labels * 19, None, None]
    support.save(support.train(support.with_column(TABLE, "y", y), epochs=1), tmp_path / "model")
    scores = succeed("xf-score", tmp_path / "model", orders_csv, "--out", "-").stdout
    assert set(pd.read_csv(io.StringIO(scores), dtype=str)["prediction"]) <= set(labels)


def test_a_kept_duration_has_its_unit_in_a_csv(models, tmp_path):
    waits = pa.array([0, 90_061_500, -1, None, 600_000], pa.duration("ms"))
    pq.write_table(
        support.orders()[:5].append_column("wait", waits), rows := tmp_path / "a.parquet"
    )
    out = tmp_path / "out.csv.zst"
    support.succeed("xf-score", models("binary"), rows, "--keep", "wait", "--out", out)
    written = pd.read_csv(pa.input_stream(out))["wait"]
    assert pa.array(pd.to_timedelta(written), pa.duration("ms")).equals(waits)
