"""Lanes: every row once, the same batches on any ranks, and resuming from their positions."""

import json
import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.orc
import pyarrow.parquet
import pytest
from programs import BIN, MPI_ENV, mpirun, run, set_flags, train, write_config

FORMATS = ["csv", "csv.gz", "csv.zst", "jsonl", "parquet", "orc", "arrow", "arrows"]
ACCEPT = "--accept-changed-data"
ADAGRAD = {"name": "adagrad", "lr": 0.05, "eps": 1e-3}
SAMPLES = Path(__file__).parents[1]


def numbered(first, count):
    """Row n holds n, and its label follows from its id."""
    n = np.arange(first, first + count)
    ids = n * 2654435761 % 1009
    return pa.table(
        {"y": (ids % 3 == 0).astype(np.int8), "n": n, "id": ids, "note": ids * n % 9973}
    )


def write_table(path, table, group=150):
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(table, path, row_group_size=group)
    elif path.suffix == ".orc":
        pyarrow.orc.write_table(table, path, batch_size=group, stripe_size=1024)
    elif path.suffix in (".arrow", ".arrows"):
        new = pa.ipc.new_file if path.suffix == ".arrow" else pa.ipc.new_stream
        with new(path, table.schema) as writer:
            writer.write_table(table, max_chunksize=group)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))
    else:
        with pa.output_stream(path) as file:
            pyarrow.csv.write_csv(table, file)
    return path.name


def write_parts(folder, sizes, endings, group=150):
    starts = np.cumsum([0, *sizes])
    return [
        write_table(folder / f"part{i}.{ending}", numbered(starts[i], size), group)
        for i, (size, ending) in enumerate(zip(sizes, endings, strict=True))
    ]


def config_for(files, batch=64, **data):
    return {
        "device": "cpu",
        "data": {
            "train": files,
            "label": "y",
            "numeric": [{"column": "n", "transform": "none"}],
            **data,
        },
        "tables": {"id": {"rows": 1009, "dim": 4, "ids": "index"}},
        "model": {"bottom": [4], "interaction": "dot", "top": [8], "precision": "fp32"},
        "optimizer": {"sparse": ADAGRAD, "dense": ADAGRAD},
        "train": {"batch": batch},
    }


def trainable(files, batch=64, **data):
    config = config_for(files, batch, **data) | {"output": "run"}
    config["data"]["numeric"] = ["n"]
    return config


def read_passes(folder, config, ranks=1, threads=1):
    """Returns the number of lanes, and for each pass its global batches."""
    env = {"OMP_NUM_THREADS": str(4 * threads)}
    path = write_config(folder, config)
    done = run(path, folder, program="dump_batches", ranks=ranks, env=env)
    by_rank = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(ranks)]
    passes = []
    for slices_by_rank in zip(*by_rank, strict=True):
        passes.append([])
        for slices in zip(*slices_by_rank, strict=True):
            passes[-1].append([n for own in slices for n in own["values"]])
            assert {own["global"] for own in slices} == {len(passes[-1][-1])}
    return json.loads(done.stdout)["lanes"], passes


def rows_of(batches):
    return sorted(n for batch in batches for n in batch)


@pytest.mark.parametrize("seed", range(10))
def test_each_row_comes_once_an_epoch_whatever_the_ranks_and_threads(tmp_path, seed):
    draw = random.Random(seed)
    sizes = [draw.randrange(600, 2000), *(draw.choice([0, 1, 90, 700]) for _ in range(3))]
    endings = [FORMATS[seed % len(FORMATS)], *draw.choices(FORMATS, k=3)]
    files = write_parts(tmp_path, sizes, endings)
    config = config_for(files, batch=draw.choice([5, 64, 101]), lanes=draw.randrange(2, 7))
    if seed >= len(FORMATS):
        run("convert", write_config(tmp_path, config), "--out", tmp_path / "fast")
        config["data"]["train"] = "fast/train.shoal"
    config["data"]["shuffle"] = shuffle = draw.choice([0, 200, "auto"])
    if seed % 3:
        config["data"]["holdout"] = 0.2

    lanes, passes = read_passes(tmp_path, config)
    first, second, *held_out = passes
    assert lanes > 1 or not all(sizes[1:])
    assert rows_of(first + sum(held_out, [])) == list(range(sum(sizes)))
    assert rows_of(second) == rows_of(first)
    assert (second == first) == (shuffle == 0)
    assert read_passes(tmp_path, config, ranks=2 + seed % 3, threads=3) == (lanes, passes)


@pytest.mark.parametrize("ending", ["csv", "csv.gz", "csv.zst", "parquet"])
def test_a_file_ten_times_the_others_leaves_little_padding(tmp_path, ending):
    files = write_parts(tmp_path, [8000, 80_000, 8000, 8000], [ending] * 4, group=10**6)
    lanes, (batches, _) = read_passes(tmp_path, config_for(files, batch=256, lanes=4))
    assert lanes == 4
    assert sum(map(len, batches)) > 0.98 * 256 * len(batches)


def resume(folder, config, overrides=None, *flags, **options):
    flags = ["--resume", "--json", *flags, *set_flags(overrides or {})]
    done = run("train", write_config(folder, config), *flags, cwd=folder, **options)
    return {**json.loads(done.stdout), "stderr": done.stderr}


def losses(result):
    return [result["train_loss"], result["eval"]["log_loss"]]


def test_a_run_that_stops_anywhere_ends_as_the_unbroken_one(tmp_path, device):
    files = write_parts(tmp_path, [1500, 0, 400, 900], ["csv", "csv", "csv.gz", "parquet"])
    config = trainable(files, lanes=5, shuffle=300, holdout=0.2) | {"device": device}
    config["train"]["epochs"] = 2
    whole = train(tmp_path, config, {"output": "whole"})
    assert whole["lanes"] == 5
    for steps in (1, 17, whole["steps"] // 2, whole["steps"] // 2 + 9):
        resume(tmp_path, config, {"train.max_steps": steps})
    shutil.copytree(tmp_path / "run", tmp_path / "copy", symlinks=True)
    assert resume(tmp_path, config)["state_digest"] == whole["state_digest"]

    on_three = resume(tmp_path, config, {"output": "copy", "device": "cpu"}, ranks=3)
    assert (on_three["steps"], on_three["samples"]) == (whole["steps"], whole["samples"])
    assert losses(on_three) == pytest.approx(losses(whole), rel=1e-4)


def write_long_log(folder):
    """More rows than the window of version 1."""
    rows = [f"{int(n * 7919 % 1009 % 3 == 0)},{n % 97},{n * 7919 % 1009}\n" for n in range(160_000)]
    (folder / "train.csv").write_text("y,n,id\n" + "".join(rows))


def test_a_version_1_checkpoint_goes_on_with_its_own_order_and_holdout(tmp_path):
    folder = shutil.copytree(SAMPLES / "mid_epoch_v1", tmp_path / "sample")
    write_long_log(folder)
    unbroken = json.loads((folder / "unbroken.json").read_text())
    results = [
        json.loads(run("train", folder / "model.yaml", "--json", flag).stdout)
        for flag in ("--resume", f"--set=output={tmp_path / 'anew'}")
    ]
    assert (results[0]["steps"], results[0]["samples"]) == (unbroken["steps"], unbroken["samples"])
    assert losses(results[0]) == pytest.approx(losses(unbroken), rel=1e-5)
    assert losses(results[1]) != pytest.approx(losses(unbroken), rel=1e-4)


def test_a_stored_checkpoint_in_lanes_goes_on_with_its_own_order_and_holdout(tmp_path):
    folder = shutil.copytree(SAMPLES / "lanes_v1", tmp_path / "sample")
    write_long_log(folder)
    unbroken = json.loads((folder / "unbroken.json").read_text())
    result = json.loads(run("train", folder / "model.yaml", "--json", "--resume").stdout)
    assert (result["steps"], result["samples"]) == (unbroken["steps"], unbroken["samples"])
    assert losses(result) == pytest.approx(losses(unbroken), rel=1e-5)


def test_mended_rows_keep_the_holdout_and_a_removed_one_is_refused(tmp_path):
    files = write_parts(tmp_path, [6000], ["csv"])
    config = trainable(files, lanes=4, shuffle=400, holdout=0.2)
    stopped = train(tmp_path, config, {"train.max_steps": 30})
    whole = resume(
        tmp_path, config, {"output": shutil.copytree(tmp_path / "run", tmp_path / "b").name}
    )
    path = tmp_path / files[0]
    lines = path.read_text().splitlines(keepends=True)

    path.write_text("".join(lines[:1000] + lines[1001:]))
    refused = resume(tmp_path, config, {}, ACCEPT, status=2)
    assert "rows that were trained on would be held out" in refused["stderr"]

    for line in (200, 2000, 4000):  # Longer cells in a column that the model does not read.
        lines[line] = lines[line].rstrip() + "0" * 50 + "\n"
    path.write_text("".join(lines))
    mended = resume(tmp_path, config, {}, ACCEPT)
    assert mended["eval"]["samples"] == stopped["eval"]["samples"]
    assert mended["state_digest"] == whole["state_digest"]


def test_a_rewritten_column_is_refused_before_any_split_has_ended(tmp_path):
    (name,) = write_parts(tmp_path, [200_000], ["csv"])
    config = trainable(name, lanes=2, shuffle=400, holdout=0.2)
    path = tmp_path / name
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:3000] + ["2" + lines[3000][1:]] + lines[3001:]))
    config["checkpoint"] = {"every_steps": 10}
    assert "line 3001" in train(tmp_path, config, status=2)["stderr"]
    path.write_text(lines[0] + "".join(line.replace(",", ",0", 1) for line in lines[1:]))
    refused = resume(tmp_path, config, {}, ACCEPT, status=2)
    assert "changed too much" in refused["stderr"]


def test_a_mended_row_and_an_added_file_cost_no_row_without_a_holdout(tmp_path):
    files = write_parts(tmp_path, [6000, 1000], ["csv", "csv"])
    config = trainable(files[:1], lanes=4, shuffle=400)
    train(tmp_path, config, {"train.max_steps": 30})
    for copy in ("mended", "added"):
        shutil.copytree(tmp_path / "run", tmp_path / copy, symlinks=True)
    whole = resume(tmp_path, config)
    added = resume(tmp_path, trainable(files, shuffle=400), {"output": "added"}, ACCEPT)
    assert added["samples"] == 7000 and "twice" not in added["stderr"]
    path = tmp_path / files[0]
    lines = path.read_text().splitlines(keepends=True)
    lines[200] = lines[200].rstrip() + "0" * 50 + "\n"
    path.write_text("".join(lines))
    mended = resume(tmp_path, config, {"output": "mended"}, ACCEPT)
    assert mended["state_digest"] == whole["state_digest"]


def test_lanes_that_end_apart_are_warned_of(tmp_path):
    files = write_parts(tmp_path, [30_000], ["csv.gz"])
    draw = random.Random(0)
    notes = [draw.randbytes(200).hex() if n < 4000 else "" for n in range(30_000)]
    table = numbered(30_000, 30_000).drop_columns("note").append_column("note", pa.array(notes))
    files.append(write_table(tmp_path / "unlike.csv.gz", table))
    assert "lanes ended apart" in train(tmp_path, trainable(files, batch=512, lanes=2))["stderr"]


def test_a_change_in_the_part_of_another_rank_is_found(tmp_path):
    files = write_parts(tmp_path, [60_000], ["csv"])
    config = trainable(files, batch=4096, lanes=2)
    train(tmp_path, config, {"train.max_steps": 3}, ranks=2)
    path = tmp_path / files[0]
    text = path.read_bytes()
    path.write_bytes(text)
    resume(tmp_path, config, {"train.max_steps": 4}, ranks=2)
    at = text.index(b"\n0,", len(text) * 3 // 4)
    path.write_bytes(text[:at] + b"\n1," + text[at + 3 :])
    assert "has changed (at the same size)" in resume(tmp_path, config, status=2)["stderr"]


def test_a_warm_start_on_more_days_keeps_the_holdout_of_the_first(tmp_path):
    files = write_parts(tmp_path, [3000, 2000], ["csv", "csv"])
    train(tmp_path, trainable(files[:1], lanes=3, holdout=0.2))
    config = trainable(files, holdout=0.2) | {"output": "next", "checkpoint": {"init_from": "run"}}
    assert train(tmp_path, config)["lanes"] == 3
    refused = train(tmp_path, config, {"output": "other", "data.lanes": 2}, status=2)
    assert "that data.holdout would now evaluate on" in refused["stderr"]

    # Other rows under the same name are dealt anew.
    write_table(tmp_path / files[0], numbered(10_000, 9000))
    anew = train(tmp_path, config, {"output": "anew", "data.train": files[:1], "data.lanes": 3})
    assert anew["samples"] > 0.9 * 64 * anew["steps"]


@pytest.mark.parametrize("ranks", [1, 3])
def test_predictions_keep_the_order_of_the_input(tmp_path, ranks):
    files = write_parts(tmp_path, [1500, 300, 0, 900], ["csv", "csv.gz", "csv", "parquet"])
    train(tmp_path, trainable(files), {"train.max_steps": 20})
    frames = []
    for lanes in (1, 5):
        flags = ["--keep=n", "--out=out.csv", "--set=device=cpu", f"--set=data.lanes={lanes}"]
        run("predict", "run", *files, *flags, cwd=tmp_path, ranks=ranks)
        frames.append(pd.read_csv(tmp_path / "out.csv"))
    assert list(frames[1]["n"]) == list(range(2700))
    assert list(frames[1]["prediction"]) == pytest.approx(list(frames[0]["prediction"]), abs=1e-6)


def test_converting_in_lanes_keeps_the_rows_and_the_holdout(tmp_path):
    config = config_for(
        write_parts(tmp_path, [9000, 3000], ["csv", "csv.gz"]), lanes=4, holdout=0.1
    )
    _, (trained, _, held_out) = read_passes(tmp_path, config)
    env = {"OMP_NUM_THREADS": "3"}
    run("convert", write_config(tmp_path, config), "--out", tmp_path / "fast", env=env)
    converted = config_for("fast/train.shoal", eval="fast/eval.shoal")
    _, passes = read_passes(tmp_path, converted)
    assert (rows_of(passes[0]), rows_of(passes[2])) == (rows_of(trained), rows_of(held_out))


def test_rows_sorted_by_label_are_mixed_or_else_warned_of(tmp_path):
    write_table(tmp_path / "sorted.csv", numbered(0, 150_000).sort_by("y"))
    write_table(tmp_path / "test.csv", numbered(150_000, 5000))
    config = trainable("sorted.csv", batch=2048, eval="test.csv") | {"output": None}
    mixed = train(tmp_path, config)
    assert "one class" not in mixed["stderr"] and mixed["eval"]["normalized_entropy"] < 1
    assert "convert --shuffle" in train(tmp_path, config, {"data.shuffle": 20_000})["stderr"]


def bytes_read_by_ranks(folder, ranks, *args):
    """The system adds what a process has read to the count of the one that waits for it."""
    script = '"$@" >/dev/null && grep rchar /proc/$$/io'
    command = ["sh", "-c", script, "sh", BIN / "shoal", *args]
    if not Path("/proc/self/io").exists():
        pytest.skip("the system does not count what a process reads")
    launcher = mpirun("--oversubscribe", "--bind-to", "none", "-n", str(ranks))
    env = {**os.environ, **MPI_ENV}
    output = subprocess.check_output([*launcher, *command], cwd=folder, env=env, text=True)
    return [int(count) for count in re.findall(r"rchar: (\d+)", output)]


def test_a_rank_reads_its_own_lanes_and_a_resume_reads_on_from_its_place(tmp_path):
    rows = 2_600_000
    table = numbered(0, rows).append_column("text", pa.repeat("x" * 30, rows))
    size = (tmp_path / write_table(tmp_path / "wide.csv", table)).stat().st_size
    fingerprinted = 2**18 / rows * size  # One rank reads so much of the start, whatever the size.
    config = write_config(tmp_path, trainable("wide.csv", batch=32768, shuffle=100_000))
    unscaled = "--set=output=whole", "--set=data.numeric_scaling=none"
    by_rank = bytes_read_by_ranks(tmp_path, 4, "train", config, *unscaled)
    assert len(by_rank) == 4 and sorted(by_rank)[2] < 0.3 * size
    assert max(by_rank) < 0.3 * size + fingerprinted
    scaled = bytes_read_by_ranks(tmp_path, 4, "train", config, "--set=output=scaled")
    assert 0 < sum(scaled) - sum(by_rank) < 16 * 2**20  # The statistics' sample has 16 places.

    run("train", config, "--set=train.max_steps=76", cwd=tmp_path)
    assert bytes_read_by_ranks(tmp_path, 1, "train", config, "--resume")[0] < 0.3 * size


def test_a_warm_start_inherits_fewer_lanes_than_its_config_allows(tmp_path):
    files = write_parts(tmp_path, [900] * 4, ["csv.gz"] * 4)
    assert train(tmp_path, trainable(files[:3], lanes=8, holdout=0.2))["lanes"] == 3
    config = trainable(files, lanes=8, holdout=0.2) | {"checkpoint": {"init_from": "run"}}
    assert train(tmp_path, config, {"output": "next"})["lanes"] == 3
