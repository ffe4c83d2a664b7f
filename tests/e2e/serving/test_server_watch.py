"""`shoal serve --watch` changes its model under load. These tests need only NumPy."""

import functools
import os
import shutil
import time

import pytest
from clicks import write_records
from jobs import wait_until
from programs import run, train
from scoring import export, flip_table_byte
from servers import (
    Server,
    assert_same_values,
    json_request,
    load_on,
    outputs_of,
    read_columns,
    some_rows,
)
from task_models import EXPERTS, predict_tasks, session_config, write_sessions

HISTORY = {
    "tables.user.ids": "key",
    "tables.user.rows": 500,
    "tables.item.features": ["item", {"column": "history", "pooling": "none", "max_length": 3}],
    "model.blocks": {
        "ranker": {"op": "hstu", "in": "history", "candidate": "item", "layers": 1, "heads": 1},
        "experts": EXPERTS["model.blocks"]["experts"]
        | {"in": ["ranker", "user", "tags", "numeric"]},
    },
}


class Models:
    """Three runs of one config, each with its export."""

    def __init__(self, folder):
        self.folder = folder
        write_sessions(folder / "train.csv", 300)
        write_sessions(folder / "test.csv", 60, seed=1)
        self.columns = read_columns(folder / "test.csv")
        for seed in range(3):
            train(
                folder,
                session_config("cpu", EXPERTS | HISTORY),
                {"seed": seed, "output": f"r{seed}"},
            )
            export(folder / f"r{seed}", folder / f"e{seed}", "int8")
        self.expected = functools.cache(
            lambda seed, device="cpu": predict_tasks(
                folder / f"e{seed}", folder / "test.csv", device
            )
        )

    def copy(self, seed, to):
        return shutil.copytree(self.folder / f"e{seed}", to)

    def delta(self, seed, out, since):
        run("export", self.folder / f"r{seed}", "--out", out, "--since", since)
        return out


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return Models(tmp_path_factory.mktemp("models"))


@pytest.fixture
def folder(tmp_path, models):
    models.copy(0, tmp_path / "watched" / "v00")
    return tmp_path / "watched"


def test_swaps_under_load_lose_no_request_and_mix_no_models(tmp_path, folder, models, device):
    swaps = 20 if device == "cpu" else 3
    # Some share a batch, and one takes several passes on the CPU.
    slices = [slice(i, i + size) for i, size in enumerate([1, 1, 2, 7, 30])]
    bodies = [json_request(some_rows(models.columns, rows)) for rows in slices]
    bodies.append(json_request({name: cells * 5 for name, cells in models.columns.items()}))
    slices.append(list(range(60)) * 5)
    seen = set()
    # With fewer workers than clients, requests share batches on a host with many cores too. Each
    # worker also adds allocations to a swap, and each of those waits for its turn on a shared GPU.
    flags = ["--watch", folder, "--workers=2"]
    with Server(tmp_path, folder / "v00", *flags, device=device) as server:
        with load_on(server, bodies, pause=0.01) as answers:

            def await_answers(version):
                wait_until(lambda: all(a and a[-1][1]["model_version"] == version for a in answers))

            await_answers("v00")
            for step in range(1, swaps + 1):
                name = f"v{step:02}"
                if step % 3 == 0:
                    models.copy(0, folder / name)
                else:
                    models.delta(step % 3, folder / name, folder / f"v{step - 1:02}")
                await_answers(name)
        result = server.stop()
    assert (result["model_swaps"], result["refused_exports"]) == (swaps, 0)
    assert result["requests"] == sum(map(len, answers))
    for rows, own in zip(slices, answers, strict=True):
        for status, answer in own:
            assert status == 200, answer
            seen.add(step := int(answer["model_version"][1:]))
            assert_same_values(outputs_of(answer), models.expected(step % 3, device), rows)
    assert seen == set(range(swaps + 1))


def test_a_shared_history(tmp_path, folder, models, device):
    columns = models.columns | {"history": ["3|1|4|1|5"], "user": ["user 2"]}
    rows = [{name: cells[i % len(cells)] for name, cells in columns.items()} for i in range(60)]
    write_records(tmp_path / "visit.csv", rows)
    expected = predict_tasks(folder / "v00", tmp_path / "visit.csv", device)
    with Server(tmp_path, "--watch", folder, device=device) as server:
        assert_same_values(server.infer(columns), expected)


def test_a_damaged_export_is_told_once_and_served_when_it_is_mended(tmp_path, folder, models):
    def publish(damage, name):
        staged = models.copy(1, tmp_path / "staged")
        damage(staged)
        staged.rename(folder / name)

    damages = [
        flip_table_byte,
        lambda out: os.truncate(out / "model.safetensors", 1000),
        lambda out: (out / "manifest.json").unlink(),
        lambda out: os.truncate(out / "manifest.json", 100),
    ]
    (folder / "z.txt").write_text("Files and hidden folders are no exports.")
    (folder / ".z").mkdir()
    with Server(tmp_path, "--watch", folder) as server:
        for number, damage in enumerate(damages, 1):
            publish(damage, f"v1{number}")
        wait_until(lambda: server.metric("refused_exports_total") == 4)
        assert server.version() == "v00"
        assert_same_values(server.infer(models.columns), models.expected(0))

        models.copy(2, folder / "v05")  # The last that is whole.
        server.await_version("v05")
        flip_table_byte(folder / "v11")
        server.await_version("v11")
        assert_same_values(server.infer(models.columns), models.expected(1))
        assert server.stop()["refused_exports"] == server.log().count("is not served") == 4
        assert "do not match their checksum" in server.log()


def test_a_delta_waits_for_its_base_and_needs_no_files_of_the_served_one(tmp_path, folder, models):
    source = tmp_path / "source"
    models.copy(0, source / "v00")
    for step in (1, 2, 3):
        models.delta(step % 3, source / f"v0{step}", source / f"v0{step - 1}")
    with Server(tmp_path, "--watch", folder) as server:
        (source / "v02").rename(folder / "v02")
        wait_until(lambda: "v01', which is missing" in server.log())
        os.truncate(folder / "v00" / "model.safetensors", 0)
        (source / "v01").rename(folder / "v01")
        server.await_version("v02")
        assert_same_values(server.infer(models.columns), models.expected(2))

        file = source / "v03" / "model.safetensors"
        file.write_bytes(file.read_bytes()[:-4] + b"oops")
        (source / "v03").rename(folder / "v03")
        wait_until(lambda: "v03 is not served" in server.log())
        assert_same_values(server.infer(models.columns), models.expected(2))


def test_a_restart_takes_up_the_deltas_on_an_export_outside_the_folder(tmp_path, folder, models):
    for step in (1, 2):
        models.delta(step, folder / f"v0{step}", folder / f"v0{step - 1}")
    base = (folder / "v00").rename(tmp_path / "v00")
    with Server(tmp_path, base, "--watch", folder) as server:
        assert server.version() == "v02"
        assert_same_values(server.infer(models.columns), models.expected(2))


def test_the_served_files_may_be_cut_overwritten_or_deleted(tmp_path, folder, models):
    file = models.copy(1, folder / "v01") / "model.safetensors"

    def overwrite():
        with open(file, "r+b") as opened:
            opened.write(b"\x55" * file.stat().st_size)

    with Server(tmp_path, folder / "v00", "--watch", folder) as server:
        for damage in (overwrite, lambda: os.truncate(file, 0), file.unlink):
            damage()
            time.sleep(0.25)
            assert_same_values(server.infer(models.columns), models.expected(1))

        shutil.copytree(models.folder / "e2", folder / "v01", dirs_exist_ok=True)
        wait_until(lambda: server.metric("model_swaps_total") == 1)
        assert_same_values(server.infer(models.columns), models.expected(2))

        shutil.rmtree(folder / "v01")  # Then v00 is the last by name.
        server.await_version("v00")
        shutil.rmtree(folder)
        wait_until(lambda: "the model stays as it is" in server.log())
        assert_same_values(server.infer(models.columns), models.expected(0))


def test_old_models_are_freed(tmp_path):
    write_sessions(tmp_path / "train.csv", 100)
    write_sessions(tmp_path / "test.csv", 10)
    changes = {
        "output": "run",
        "tables.user.rows": 600_000,
        "optimizer.sparse": {"name": "sgd", "lr": 0.1},
    }
    train(tmp_path, session_config("cpu", changes))
    large = export(tmp_path / "run", tmp_path / "large")  # 19 MB.
    (folder := tmp_path / "watched").mkdir()
    with Server(tmp_path, large, "--watch", folder) as server:
        assert server.version() == "large"
        before = server.resident_megabytes()
        assert before > 19
        for step in range(5):
            shutil.copytree(large, folder / str(step), copy_function=os.link)
            server.await_version(str(step))
        wait_until(lambda: server.resident_megabytes() < before + 9)
