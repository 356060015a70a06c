"""A real Triton Inference Server, which here has only its Python backend."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
import tritonclient.grpc
import tritonclient.http
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from tests import servers, support
from tests.integration.triton_client import crowd, inputs_of
from tests.support import refusal, succeed
from xf_export._onnx.verify import evaluator
from xf_runtime import Predictor

ODD = 'prix "€" \\ \n}'


def columns_of(result, names):
    found = {name: result.as_numpy(name)[:, 0].tolist() for name in names}
    return {k: [v.decode() if isinstance(v, bytes) else v for v in own] for k, own in found.items()}


def test_the_recipe_and_every_kind_of_output(churn, recipe, models, tmp_path, capfd):
    recipe("Triton Inference Server", python=False)
    table = support.with_extras(support.dirty_orders(50))
    table = table.append_column(ODD, table["price"])
    flags = support.orders().rename_columns({"price": ODD})
    flags = support.with_column(flags, "y", flags["y"].to_numpy() == "yes")
    folders = [
        *map(models, ("multiclass", *support.JOBS)),
        support.save(support.train(flags), tmp_path / "odd"),
    ]
    for folder in folders:
        succeed(
            "xf-export",
            shutil.copytree(folder, tmp_path / "copies" / folder.name),
            "--triton",
            "repository",
        )
    with servers.triton(tmp_path / "repository") as addresses:
        found = recipe("Triton Inference Server", {"localhost:8000": addresses[0]}, commands=False)
        assert (
            found["probability"]
            == Predictor.load(churn).predict_proba({"price": 19.5, "city": "Oslo"})[0, 1]
        )
        for protocol, address in zip(
            (tritonclient.http, tritonclient.grpc), addresses, strict=True
        ):
            with protocol.InferenceServerClient(address) as client:
                for folder in folders:
                    predictor = Predictor.load(folder)
                    own = support.with_column(table, "member", table["member"].cast(pa.int8()))
                    result = client.infer(
                        folder.name,
                        inputs_of(
                            own if "decisions" in folder.name else table,
                            predictor.columns,
                            protocol,
                        ),
                    )
                    expected = predictor.score(table).to_pydict()
                    assert columns_of(result, expected) == expected
                with pytest.raises(
                    protocol.InferenceServerException, match='missing column "city"'
                ):
                    client.infer("churn", inputs_of(table, ["price"], protocol))
    assert "Traceback" not in capfd.readouterr().err


def test_a_crowd_is_served_through_bad_requests_and_a_new_version(model, tmp_path):
    table, repository = support.orders(n_rows=20), tmp_path / "repository"
    table = support.with_column(
        table, "placed", [*map(str, table["placed"].to_pylist()[:19]), "soon"]
    )
    predictors = {"1": Predictor.load(model)}
    succeed("xf-export", model, "--triton", repository)
    assert "already" in succeed("xf-export", model, "--triton", repository).stderr
    predictors["2"] = Predictor.load(support.save(support.train(support.orders(seed=1)), model))
    requests = [inputs_of(table[i : i + 1], predictors["1"].columns) for i in range(20)]
    polling, is_over = ("--model-control-mode=poll", "--repository-poll-secs=1"), threading.Event()
    with servers.triton(repository, *polling) as (http, grpc), ThreadPoolExecutor(1) as pool:
        answers = pool.submit(crowd, grpc, "binary", requests, 8, is_over.is_set)
        try:
            succeed("xf-export", model, "--triton", repository)
            servers.wait_for(
                lambda: servers.answers(f"http://{http}/v2/models/binary/versions/2/ready")
            )
            time.sleep(2)
        finally:
            is_over.set()
        answers = answers.result()
        with tritonclient.grpc.InferenceServerClient(grpc) as client:
            batches = client.get_inference_statistics("binary", "2").model_stats[0].batch_stats
    assert max(own.batch_size for own in batches) > 1
    expected = {version: own.predict_proba(table[:19])[:, 1] for version, own in predictors.items()}
    versions = set()
    for place, _, result in answers:
        if place == 19:
            assert 'row 1, column "placed": "soon" is not a date' in str(result)
        else:
            assert not isinstance(result, Exception), result
            versions.add(version := result.get_response().model_version)
            assert result.as_numpy("probability_yes") == expected[version][place]
    assert versions == {"1", "2"}

    support.save(support.train(support.orders().drop_columns("age")), model)
    assert "other columns" in refusal("xf-export", model, "--triton", repository)


def test_the_ensembles_python_steps_serve(copy_of, tmp_path):
    model, repository = copy_of("intervals"), tmp_path / "repository"
    succeed("xf-export", model, "--triton", repository, "--triton-ensemble")
    configs = {
        path.parent.name: text_format.Parse(path.read_text(), ModelConfig())
        for path in repository.glob("*/config.pbtxt")
    }
    ensemble = configs.pop("intervals")
    encoder, network, decoder = (step.model_name for step in ensemble.ensemble_scheduling.step)
    table, predictor = support.with_extras(support.dirty_orders(30)), Predictor.load(model, "cpu")
    loading = (
        "--model-control-mode=explicit",
        f"--load-model={encoder}",
        f"--load-model={decoder}",
    )
    with (
        servers.triton(repository, *loading) as (_, grpc),
        tritonclient.grpc.InferenceServerClient(grpc) as client,
    ):
        encoded = client.infer(encoder, inputs_of(table, predictor.columns))
        run = evaluator((repository / network / "1" / "model.onnx").read_bytes())
        outputs = run({own.name: encoded.as_numpy(own.name) for own in configs[network].input})
        given = tritonclient.grpc.InferInput(
            "quantiles", outputs.shape, "FP32"
        ).set_data_from_numpy(outputs)
        expected = predictor.score(table).to_pydict()
        assert columns_of(client.infer(decoder, [given]), expected) == expected
