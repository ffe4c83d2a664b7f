"""`shoal tune`, the tuning file and the `tuning` keys, as a user meets them."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from clicks import click_config, write_clicks
from programs import BIN, run, set_flags, train, write_config

QUICK = {"max_ms": 0.2, "max_iterations": 3, "warmup_iterations": 1, "rotating_buffer": "64kB"}
DEFAULT_FILE = "shoal-tuning.csv"


def small_config(folder, device="cpu", **tuning):
    write_clicks(folder / "train.csv", 450)
    write_clicks(folder / "test.csv", 200, seed=1)
    return {**click_config(device), "tuning": {**QUICK, **tuning}}


def tune(folder, config, *flags, **options):
    done = run("tune", write_config(folder, config), "--json", *flags, cwd=folder, **options)
    return {**json.loads(done.stdout), "stderr": done.stderr}


def choose_last_candidates(path, operations):
    """Edits the file so that no choice is left to the clock. Returns how many are not defaults."""
    lines = [line for line in path.read_text().splitlines() if line.startswith("Validator,")]
    for op in operations:
        usable = [one for one in op["candidates"] if not one["rejected"]]
        lines.append(f"{op['op']},{op['params']},{usable[-1]['kernel']}")
    path.write_text("\n".join(lines) + "\n")
    return sum(len(op["candidates"]) > 1 for op in operations)


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_second_run_times_nothing_and_repeats_the_first(tmp_path, device, ranks):
    config = small_config(tmp_path, device, mode="tune")
    for name, sharding in [("user", "table"), ("item", "row"), ("tags", "replicated")]:
        config["tables"][name]["sharding"] = sharding
    first = train(tmp_path, config, ranks=ranks)
    path = tmp_path / DEFAULT_FILE
    assert first["tuning"]["file"] == str(path)
    entries = [line for line in path.read_text().splitlines() if not line.startswith("Validator")]
    assert first["tuning"]["timed_operations"] == len(entries)
    assert {line.split(",")[0] for line in entries} == {"Gemm", "Lookup", "UpdateRows"}

    written = path.stat()
    for mode in ["tune", "use"]:
        again = train(tmp_path, config, {"tuning.mode": mode}, ranks=ranks)
        assert again["tuning"]["timed_operations"] == 0
        assert again["tuning"]["used_entries"] == first["tuning"]["used_entries"] > 0
        assert (again["state_digest"], again["eval"]) == (first["state_digest"], first["eval"])
        assert "warning" not in again["stderr"]
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (written.st_ino, written.st_mtime_ns)


@pytest.mark.parametrize("placement", ["device", "cached"])
def test_tuning_leaves_the_model_alone(tmp_path, device, placement):
    config = small_config(tmp_path, device, tolerance=0, margin=0, flush_icache=True)
    config["tables"]["item"]["placement"] = placement
    untuned = train(tmp_path, config)
    assert not (tmp_path / DEFAULT_FILE).exists()
    tuned = train(tmp_path, config, {"tuning.mode": "tune"})
    assert tuned["tuning"]["timed_operations"] > 0
    for key in ["state_digest", "steps", "samples", "eval"]:
        assert tuned[key] == untuned[key]


def test_the_report_compares_default_and_tuned_times(tmp_path, device):
    config = small_config(tmp_path, device, margin=0)
    result = tune(tmp_path, config, "--explain")
    assert result["timed_operations"] == len(result["operations"]) > 0
    text = (tmp_path / DEFAULT_FILE).read_text()
    for op in result["operations"]:
        times = {one["kernel"]: one["measured_ms"] for one in op["candidates"]}
        assert len(times) == len(op["candidates"]) and all(times.values()), op
        times["default"] = op["candidates"][0]["measured_ms"]
        assert times[op["kernel"]] == op["tuned_ms"] <= op["default_ms"] == times["default"]
        assert f"{op['op']},{op['params']},{op['kernel']},{op['tuned_ms']:.6f}\n" in text
    tuned_kinds = {op["op"] for op in result["operations"] if op["kernel"] != "default"}
    assert tuned_kinds == {check["op"] for check in result["step_checks"] if check["kept"]}

    assert "candidates" not in tune(tmp_path, config)["operations"][0]
    printed = run("tune", tmp_path / "model.yaml", "--explain", cwd=tmp_path).stdout
    assert printed.count("(from the file)") == printed.count("\n* ") == len(result["operations"])
    assert "timed 0 of" in printed


def test_all_ranks_use_a_file_that_only_one_of_them_sees(tmp_path):
    config = small_config(tmp_path, file="1/t.csv")
    for rank in "01":
        (tmp_path / rank).mkdir()
    tune(tmp_path, config, ranks=2)
    # Each rank has its own working folder, as it might have its own disk.
    config["tuning"]["file"] = "/proc/self/cwd/t.csv"
    script = f'cd $OMPI_COMM_WORLD_RANK && exec "{BIN / "shoal"}" "$@"'
    args = ["train", write_config(tmp_path, config), "--json", f"--set=output={tmp_path}/run"]
    done = run("-c", script, "sh", *args, program="/bin/sh", ranks=2, cwd=tmp_path)
    assert json.loads(done.stdout)["tuning"]["used_entries"] > 0
    assert not (tmp_path / "0" / "t.csv").exists()


def test_tuning_in_which_no_kernel_wins_gives_no_warning(tmp_path):
    config = small_config(tmp_path)
    result = tune(tmp_path, config, "--set=tuning.margin=0.99")
    assert result["timed_operations"] > 0 and "warning" not in result["stderr"]


def test_entries_without_effect_are_pointed_out_and_a_rewritten_file_keeps_its_mode(tmp_path):
    config = small_config(tmp_path)
    tune(tmp_path, config)
    path = tmp_path / DEFAULT_FILE
    path.write_text(path.read_text().replace("\nLookup,", "\nLookUp,"))
    path.chmod(0o660)
    assert "'LookUp' is no known operation" in train(tmp_path, config)["stderr"]
    other = {"train.batch": 30, "table_defaults.dtype": "fp16"}
    assert f"no entry of {path} applied" in train(tmp_path, config, other)["warnings"][-1]
    assert tune(tmp_path, config, *set_flags(other))["timed_operations"] > 0
    assert path.stat().st_mode & 0o777 == 0o660


def test_an_unknown_kernel_warns_and_is_tuned_again(tmp_path):
    config = small_config(tmp_path)
    expected = train(tmp_path, config)["state_digest"]
    operations = tune(tmp_path, config, "--explain")["operations"]
    path = tmp_path / DEFAULT_FILE
    assert choose_last_candidates(path, operations) == 2
    assert train(tmp_path, config)["state_digest"] == expected

    path.write_text(path.read_text().replace("piece524288", "piece7", 1) + "Other,a,b\n")
    result = train(tmp_path, config)
    assert result["stderr"].count(f"warning: {path}: 'piece7' is no known kernel for Lookup") == 1
    assert result["state_digest"] == expected
    assert result["tuning"]["used_entries"] == len(operations) - 1
    assert tune(tmp_path, config)["timed_operations"] == 1
    assert "piece7" not in path.read_text() and "Other,a,b\n" in path.read_text()


def test_a_file_from_another_version_is_not_used_and_not_lost(tmp_path):
    config = small_config(tmp_path, file="t%d.csv")
    count = tune(tmp_path, config)["timed_operations"]
    path = tmp_path / "t0.csv"
    stale = path.read_text().replace("SHOAL_VERSION,", "SHOAL_VERSION,0.")
    path.write_text(stale)
    result = train(tmp_path, config, ranks=2)
    assert result["stderr"].count(f"warning: {path} is not used: validator SHOAL_VERSION is") == 1
    assert result["tuning"]["used_entries"] == 0
    assert "warning" not in train(tmp_path, config, {"tuning.mode": "off"})["stderr"]
    assert tune(tmp_path, config)["timed_operations"] == count
    assert (tmp_path / "t0.csv.old").read_text() == stale


def test_four_tuners_fill_one_file(tmp_path):
    path = write_config(tmp_path, small_config(tmp_path))

    def tune_batch(batch):
        done = run("tune", path, "--json", f"--set=train.batch={batch}", cwd=tmp_path)
        return {f"{op['op']},{op['params']}," for op in json.loads(done.stdout)["operations"]}

    with ThreadPoolExecutor(4) as pool:
        keys = set().union(*pool.map(tune_batch, [16, 32, 48, 64]))
    lines = (tmp_path / DEFAULT_FILE).read_text().splitlines()
    assert len(keys) > 40
    assert all(sum(line.startswith(key) for line in lines) == 1 for key in keys)


@pytest.mark.parametrize(
    "file, cause",
    [
        ("train.csv", "train.csv:1: this is not a tuning file"),
        ("nowhere/t.csv", "cannot write the tuning file"),
        ("pipe", "is not a tuning file: it is a folder, a pipe or a device"),
    ],
)
def test_a_bad_file_is_refused_before_any_work(tmp_path, file, cause):
    config = small_config(tmp_path, mode="tune", file=file)
    os.mkfifo(tmp_path / "pipe")
    data = (tmp_path / "train.csv").read_bytes()
    result = train(tmp_path, config, status=2)
    assert cause in result["error"] and "model:" not in result["stderr"]
    assert (tmp_path / "train.csv").read_bytes() == data


def test_variables_override_the_config_and_set_overrides_them(tmp_path):
    config = small_config(tmp_path, mode="off", file="config.csv")
    env = {"SHOAL_TUNING_MODE": "tune", "SHOAL_TUNING_FILE": "a #1.csv", "SHOAL_TUNING_MARGIN": ""}
    assert train(tmp_path, config, env=env)["tuning"]["timed_operations"] > 0
    assert (tmp_path / "a #1.csv").exists() and not (tmp_path / "config.csv").exists()
    assert train(tmp_path, config, {"tuning.mode": "off"}, env=env)["tuning"]["used_entries"] == 0
    del config["tuning"]
    for name, value, cause in [("MAX_MS", "0", "tuning.max_ms"), ("MODES", "use", "mean mode?")]:
        error = train(tmp_path, config, env={f"SHOAL_TUNING_{name}": value}, status=2)["error"]
        assert error.startswith(f"SHOAL_TUNING_{name}={value}: ") and cause in error


def test_an_operation_whose_scratch_does_not_fit_stays_untuned(tmp_path):
    config = small_config(tmp_path, mode="tune", rotating_buffer="2GB")
    result = train(tmp_path, config, {"cluster.device_memory": "1GB"})
    assert result["tuning"]["timed_operations"] == 0
    assert "stays untuned, as its scratch operands do not fit" in result["stderr"]


def test_saved_models_know_nothing_of_tuning_but_can_use_it(tmp_path, device):
    config = {**small_config(tmp_path, device, tolerance=0), "output": "run"}
    whole = train(tmp_path, config, {"output": "whole"})
    train(tmp_path, config, {"train.max_steps": 2, "tuning.mode": "tune", "tuning.file": "t.csv"})
    assert "t.csv" in (tmp_path / "run" / "config.yaml").read_text()
    (tmp_path / "t.csv").unlink()
    resumed = run("train", write_config(tmp_path, config), "--resume", "--json", cwd=tmp_path)
    assert json.loads(resumed.stdout)["state_digest"] == whole["state_digest"]
    assert "warning" not in resumed.stderr
    run("export", "run/last", "--out", "export", cwd=tmp_path)
    for manifest in tmp_path.rglob("manifest.json"):
        assert "tuning:" not in manifest.read_text()

    quick = set_flags({f"tuning.{key}": value for key, value in config["tuning"].items()})
    for model in ["run/last", "export"]:

        def evaluate(mode, model=model):
            env = {"SHOAL_TUNING_MODE": mode, "SHOAL_TUNING_FILE": f"{model[:3]}.csv"}
            args = ["eval", model, "test.csv", "--json", f"--set=device={device}", *quick]
            return json.loads(run(*args, cwd=tmp_path, env=env).stdout)

        first, second = evaluate("tune"), evaluate("use")
        assert first["tuning"]["timed_operations"] == second["tuning"]["used_entries"] > 0
        assert first["log_loss"] == second["log_loss"] == pytest.approx(whole["eval"]["log_loss"])


@pytest.mark.parametrize("precision, kind", [("int4", "QuantizedGemm"), ("fp8", "e5m2")])
def test_a_narrow_model_trains_with_any_candidate(tmp_path, device, precision, kind):
    config = small_config(tmp_path, device)
    config["model"].update(precision=precision, top=[128, 64])
    config["train"]["batch"] = 64
    untuned = train(tmp_path, config)
    operations = tune(tmp_path, config, "--explain")["operations"]
    assert any(kind in f"{op['op']} {op['params']}" for op in operations)
    for op in operations:
        assert not any(one["rejected"] for one in op["candidates"]), op
        if op["op"] == "QuantizedGemm":
            assert len(op["candidates"]) > 1
            assert all(one["predicted_ms"] and one["layout"] for one in op["candidates"])

    choose_last_candidates(tmp_path / DEFAULT_FILE, operations)
    first, second = train(tmp_path, config), train(tmp_path, config)
    assert first["tuning"]["used_entries"] == len(operations)
    assert first["state_digest"] == second["state_digest"]
    assert first["train_loss"] == pytest.approx(untuned["train_loss"], rel=2e-3)
