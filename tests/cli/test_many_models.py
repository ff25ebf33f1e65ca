import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import onnx
import psutil
import pytest
from distributed import Client, LocalCluster

import netcap
from tests.support.commands import FIXTURES, PROGRAM, command, json_of, program, refusal, saved
from tests.support.nets import chain


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for epoch in (1, 2, 10):
        saved("run", chain([[3]], [[epoch]]), f"epoch{epoch}.onnx")


def test_a_pattern_in_natural_order_with_a_bad_model_among_them(run):
    saved("run", onnx.ModelProto(), "epoch3.onnx")
    lines = json_of("analyze", "run/*.onnx", status=2)
    assert [line["model"]["path"] for line in lines] == [f"run/epoch{n}.onnx" for n in (1, 2, 3, 10)]
    assert set(lines[2]) == {"schema_version", "model", "error"}
    assert lines[3]["measures"]["phi"]["value"] == 30


def test_an_existing_path_is_no_pattern(run):
    saved("run", chain([[7]]), "epoch[12].onnx")
    assert json_of("analyze", "run/epoch[12].onnx")["measures"]["phi"]["value"] == 7


def test_compare_matches_layers_by_place_not_name(run):
    renamed = chain([[3]], [[4]])
    renamed.graph.node[-1].output[0] = renamed.graph.output[0].name = "scores"
    first, *_, last = json_of("compare", "run/*.onnx", saved(".", renamed))
    assert (first["ratios"]["phi"]["value"], last["ratios"]["phi"]["value"]) == (1, 4)
    assert last["ratios"].keys() == last["measures"].keys()
    assert [(move["name"], move["ratio"]["value"]) for move in last["moved_layers"]] == [("scores", 4)]
    assert json_of("compare", "gone.onnx", "run/epoch1.onnx", status=2)[1]["ratios"]["phi"] is None
    assert "two or more" in refusal("compare", "run/epoch1.*")


@pytest.mark.parametrize(
    "arguments", [["analyze", "--format", "csv"], ["compare"], ["check", "--max", "phi=7", "--format", "json"]]
)
def test_jobs_give_the_same_bytes(run, arguments):
    serial, parallel = (program(*arguments, "run/*.onnx", "gone.onnx", "--jobs", jobs) for jobs in (1, 2))
    assert (parallel.returncode, parallel.stdout, parallel.stderr) == (2, serial.stdout, serial.stderr)
    assert "epoch10" in parallel.stdout


@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("ending", ["closed pipe", "interrupt"])
def test_an_early_end_is_quiet_and_leaves_no_worker(ending, jobs):
    arguments = [*PROGRAM, "analyze", *[str(FIXTURES / "chain.onnx")] * 3000, "--format", "json", "--jobs", str(jobs)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}

    def as_in_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(arguments, **pipes, start_new_session=True, preexec_fn=as_in_a_terminal) as process:
        assert process.stdout.readline().startswith(b"{")
        workers = psutil.Process(process.pid).children(recursive=True)
        if ending == "interrupt":
            os.killpg(process.pid, signal.SIGINT)
            process.stdout.read()
        process.stdout.close()
        # Standard error ends only when every process that holds it has.
        assert (process.stderr.read(), process.wait()) == (b"", 2)
    assert len(workers) >= 2 * (jobs > 1)


def assert_outcomes_in_order(executor):
    models = [FIXTURES / "chain.onnx", FIXTURES / "missing.onnx", chain([[5]]), FIXTURES / "skips.onnx"]
    first, missing, small, last = netcap.analyze_many(models, p=2, input_bound=3, executor=executor)
    assert first.to_dict() == netcap.analyze(models[0], p=2, input_bound=3).to_dict()
    assert isinstance(missing, netcap.NetcapError)
    assert "missing.onnx: no such file" in str(missing)
    assert (small.measures["phi"].value, last.network.layered) == (5, False)


def test_analyze_many_without_an_executor_and_on_threads():
    assert_outcomes_in_order(None)
    with ThreadPoolExecutor(2) as pool:
        assert_outcomes_in_order(pool)


def test_analyze_many_on_a_dask_cluster(tmp_path):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster) as client:
        assert_outcomes_in_order(client.get_executor())
        path = saved(tmp_path, chain([[2]]))
        still_alive = netcap.analyze_many([path, path], executor=client.get_executor())
        assert next(still_alive).measures["phi"].value == 2
        saved(tmp_path, chain([[3]]))
        assert next(netcap.analyze_many([path], executor=client.get_executor())).measures["phi"].value == 3


def test_the_python_report_is_the_json():
    path = str(FIXTURES / "cnn.onnx")
    assert netcap.analyze(path, 2, 2, samples=10).to_dict() == json_of(
        "analyze", path, "--p", 2, "--q", 2, "--samples", 10
    )


def test_a_bug_is_status_2_with_a_traceback_only_on_request(monkeypatch):
    monkeypatch.setattr("netcap.commands.models.report_on", lambda *arguments: 1 / 0)
    plain, debug = (command("check", FIXTURES / "chain.onnx", "--max", "mu=1", *more) for more in ([], ["--debug"]))
    assert (plain.exit_code, debug.exit_code) == (2, 2)
    assert "internal error: ZeroDivisionError" in plain.stderr
    assert ("Traceback" in plain.stderr, "Traceback" in debug.stderr) == (False, True)
