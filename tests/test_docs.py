"""Run the commands and Python examples of the manual on small inputs, and check its links.

A code block whose first line is a comment with a file name is written to that file. A command that
is slow or needs external resources is validated, but not run.
"""

import importlib
import json
import re
import runpy
import shlex
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import hydra
import numpy as np
import pandas as pd
import pytest
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

import sparker
from sparker.cli import main
from sparker.models.registry import REGISTRY

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
FILE_NAME_COMMENT = re.compile(r"# ([\w/]+\.\w+)\n")
TABLE_PATH = re.compile(r"[\w/]+\.(?:csv|npy|parquet)\b")
OUTPUT_LINE = re.compile(r"^(?:Report|Result|Figure|Table and plot): (.+)$", re.MULTILINE)
SAVED_PATH = re.compile(r"\.(?:save|report)\(\"([^\"]+)\"")
RELATIVE_LINK = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")
SMALL_SIZES = {
    "toys": 19,
    "task.trials": 4,
    "data.background": 60,
    "data.reference": 300,
}


def read_page(page):
    return page.read_text(encoding="utf-8")


def list_commands(page):
    """Return the arguments of each command in a code block or inline, and of bare overrides."""
    text = read_page(page)
    lines = []
    for language, code in CODE_BLOCK.findall(text):
        if language not in ("python", "yaml"):
            lines += code.replace("\\\n", " ").splitlines()
    lines = [re.sub(r"^(?=[a-z_.]+=\S)", "sparker ", line.strip()) for line in lines]
    lines += re.findall(r"`(sparker [^`]+)`", CODE_BLOCK.sub("", text))
    commands = [line for line in lines if re.match(r"sparker( |$)", line)]
    return [shlex.split(command, comments=True)[1:] for command in commands]


def list_python_examples(page):
    """Return the Python code blocks that are not files."""
    return [
        code
        for language, code in CODE_BLOCK.findall(read_page(page))
        if language == "python" and not FILE_NAME_COMMENT.match(code)
    ]


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of a page."""
    headings = re.findall(r"^#+ (.+)$", CODE_BLOCK.sub("", read_page(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


ANALYSIS_PAGE = ROOT / "docs/analysis.md"
COMMANDS = sorted(
    {tuple(command) for page in PAGES if page != ANALYSIS_PAGE for command in list_commands(page)}
)
EXAMPLE_FILES = {
    Path(match[1]): code
    for page in PAGES
    for _, code in CODE_BLOCK.findall(read_page(page))
    if (match := FILE_NAME_COMMENT.match(code))
}


@contextmanager
def restore_registries():
    """On exit, unload the example modules and remove the statistics that they registered."""
    main.register_plugins()
    try:
        with patch.dict(REGISTRY), patch.dict(ConfigStore.instance().repo["model"]):
            yield
    finally:
        for path in EXAMPLE_FILES:
            if path.suffix == ".py":
                sys.modules.pop(path.stem, None)


@pytest.fixture
def example_files(monkeypatch, tmp_path):
    """Write EXAMPLE_FILES to a temporary working directory."""
    monkeypatch.chdir(tmp_path)
    for path, code in EXAMPLE_FILES.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(code, encoding="utf-8")
    with restore_registries():
        yield


def draw_table(rng, row_count, mean=0.0, width=1.0):
    return pd.DataFrame(rng.normal(mean, width, (row_count, 2)), columns=["pt", "eta"])


def draw_inspected_table(rng):
    """Draw 100 rows, of which 30 are a cluster that every documented statistic can detect."""
    table = pd.concat([draw_table(rng, 70), draw_table(rng, 30, mean=2, width=0.2)])
    return table.sample(frac=1, random_state=rng, ignore_index=True)


def write_input_tables(rng, arguments):
    """Write each table that a command names, with the columns that it names."""
    overrides = dict(argument.partition("=")[::2] for argument in arguments)
    reference = draw_table(rng, 300)
    tables = {
        "reference": reference,
        "inspected": draw_inspected_table(rng),
        "signal": draw_table(rng, 40, mean=1, width=0.1),
        "pool": draw_table(rng, 999),
    }
    if overrides.get("task") == "monitor" and "task.time_column" in overrides:
        tables["inspected"][overrides["task.time_column"]] = "2024-01-31"
    elif overrides.get("task") == "monitor":
        Path(overrides["inspected"]).mkdir()
        overrides["inspected"] += "/first.csv"
    for key, value in overrides.items():
        role = "inspected" if key == "inspected" else "reference"
        for path in map(Path, TABLE_PATH.findall(value)):
            variation = reference + 0.01 * rng.normal()
            table = tables.get(key, variation).copy()
            for column in re.findall(r"\w+", overrides.get("columns", "")):
                table[column] = table.get(column, rng.normal(size=len(table)))
            if weight_column := overrides.get(f"{role}_weights"):
                table[weight_column] = np.linspace(0.5, 1.5, len(table))
            if group_column := overrides.get(f"{role}_groups"):
                table[group_column] = [f"{role} {index // 2}" for index in range(len(table))]

            if path.suffix == ".npy":
                np.save(path, table)
            elif path.suffix == ".csv":
                table.to_csv(path, index=False)
            else:
                table.to_parquet(path, index=False)


def select_last_job(overrides):
    """Replace each swept override by its last value."""
    selected = []
    for override in OverridesParser.create().parse_overrides(overrides):
        if override.is_sweep_override():
            *_, last_value = override.sweep_string_iterator()
            selected.append(f"{override.get_key_element()}={last_value}")
        else:
            selected.append(override.input_line)
    return selected


def compose_config(flags, overrides):
    """Compose a job's config, and leave its plugins for the command to import."""
    if "--config-dir" in flags:
        directory = Path(flags[flags.index("--config-dir") + 1]).absolute()
        overrides = [*overrides, f"hydra.searchpath=['file://{directory}']"]
    plugins = dict(override.partition("=")[::2] for override in overrides).get("plugins", "")
    with restore_registries(), patch.object(sys, "path", [str(Path.cwd()), *sys.path]):
        for module_name in re.findall(r"[\w.]+", plugins):
            importlib.import_module(module_name)
        main.register_plugins()
        with hydra.initialize_config_dir(str(main.CONFIG_DIRECTORY), version_base="1.3"):
            return hydra.compose("config", overrides, return_hydra_config=True)


def can_run_in_test(config):
    """Return whether a job is fast and needs no data set, weights, GPU, cluster or account."""
    choices = config.hydra.runtime.choices
    return (
        not choices["table"]
        and "root" not in config.data
        and choices["encoder"] == "identity"
        and config.trainer.device == "cpu"
        and choices["hydra/launcher"] == "basic"
        and choices["logger"] != "wandb"
    )


class ValidationPassed(BaseException):
    """Stops a command between its validation and its first job."""


def assert_command_validates(run_cli, arguments, config):
    """Run the command's validation, on only the last job of a packaged sweep."""
    swept = config.hydra.sweeper.params or {}
    last_job = [f"{key}={values.split(',')[-1]}" for key, values in swept.items()]
    validate_jobs = main.validate_jobs

    def validate_and_stop(job_config):
        validate_jobs(job_config)
        raise ValidationPassed

    with patch.object(main, "validate_jobs", validate_and_stop), pytest.raises(ValidationPassed):
        run_cli(*arguments, *last_job)


def write_power_job(run_cli, output_directory):
    """Run one small job, so that `task=collect` has an input."""
    sizes = [f"{key}={size}" for key, size in SMALL_SIZES.items()]
    run_cli("experiment=exponential", "task=power", *sizes, f"output={output_directory}/0")


def apply_small_sizes(overrides, config):
    """Return the overrides with those of SMALL_SIZES that the config has."""
    kept = [override for override in overrides if override.partition("=")[0] not in SMALL_SIZES]
    return kept + [
        f"{key}={size}"
        for key, size in SMALL_SIZES.items()
        if isinstance(OmegaConf.select(config, key), int) and config.task.name != "limit"
    ]


@pytest.mark.usefixtures("example_files")
@pytest.mark.parametrize("arguments", COMMANDS, ids=lambda arguments: " ".join(arguments)[:60])
def test_command_as_documented_succeeds(run_cli, monkeypatch, rng, arguments):
    write_input_tables(rng, arguments)
    if {"--help", "--cfg"} & set(arguments):
        monkeypatch.setattr(sys, "exit", lambda code: None)
        assert "toys: 999" in run_cli(*arguments)
        return
    flags = [argument for argument in arguments if "=" not in argument]
    assignments = [argument for argument in arguments if "=" in argument]
    overrides = select_last_job(list(map(main.register_encoder_lists, assignments)))
    config = compose_config(flags, overrides)
    if not can_run_in_test(config):
        assert_command_validates(run_cli, [*flags, *overrides], config)
        return

    if config.task.name == "collect":
        write_power_job(run_cli, config.output)
    else:
        overrides = apply_small_sizes(overrides, config)
    stdout = run_cli(*flags, *overrides)

    output_paths = [Path(path) for path in OUTPUT_LINE.findall(stdout)]
    assert output_paths
    assert all(path.exists() for path in output_paths)
    if config.task.name == "test" and config.inspected:
        result = sparker.load(output_paths[0].parent)
        assert result.settings["model"] == OmegaConf.to_container(config.model)
        assert result.p_value <= 1 / (1 + SMALL_SIZES["toys"])


@pytest.mark.usefixtures("example_files")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if list_python_examples(page)], ids=lambda page: page.stem
)
def test_python_examples_with_cluster_detect_it_and_save_files(
    monkeypatch, tmp_path, rng, write_images, page
):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache")
    write_images(tmp_path / "ok" / f"{index}.png" for index in range(40))
    write_images((tmp_path / "today" / f"{index}.png" for index in range(10)), brightness=190)
    monkeypatch.syspath_prepend(tmp_path)
    reference, inspected = draw_table(rng, 600), draw_inspected_table(rng)
    namespace = {
        "sparker": sparker,
        "np": np,
        "reference": reference,
        "inspected": inspected,
        "batch": inspected,
        "signal": draw_table(rng, 60, mean=2, width=0.2),
        "new_rows": draw_table(rng, 5),
        "result": sparker.detect(reference, inspected, toys=99),
        "w": rng.uniform(0.5, 1.5, len(reference)),
        "g": np.arange(len(reference)) // 2,
        "h": -1 - np.arange(len(inspected)) // 2,
        "up": reference * 1.01,
        "down": reference * 0.99,
    }
    detect, p_values = sparker.detect, []

    def record_p_value(*args, **kwargs):
        result = detect(*args, **kwargs)
        p_values.append(result.p_value)
        return result

    monkeypatch.setattr(sparker, "detect", record_p_value)
    code = "\n".join(list_python_examples(page))
    exec(compile(code, page.name, "exec"), namespace)

    saved_paths = SAVED_PATH.findall(code)
    if "trainer" in namespace:
        assert namespace["scores"].shape == (len(inspected),)
        assert Path(namespace["checkpoint"].best_model_path).exists()
    elif "limit" in namespace:
        assert namespace["limit"].rows > 30 > namespace["sensitivity"].rows
    else:
        assert p_values or saved_paths
    assert all(p_value <= 0.01 for p_value in p_values), p_values
    assert [path for path in saved_paths if not Path(path).exists()] == []


@pytest.mark.usefixtures("example_files")
def test_analysis_page_from_root_files_prints_documented_limit(run_cli):
    runpy.run_path("make_events.py")
    search, reach, limit = list_commands(ANALYSIS_PAGE)
    assert run_cli(*search, "toys=99").startswith("No discovery")
    assert "signal rows" in run_cli(*reach, "toys=19", "task.trials=4", "task.splits=1")

    blocks = dict(CODE_BLOCK.findall(read_page(ANALYSIS_PAGE)))
    printed, documented = (
        [float(number) for number in re.findall(r"\d+\.?\d*", "".join(text.splitlines()[:3]))]
        for text in (run_cli(*limit), blocks["text"])
    )
    assert printed == pytest.approx(documented, rel=0.25, abs=0.02)


def test_page_parser_readme_yields_commands_and_example():
    readme = ROOT / "README.md"
    assert ["reference=ref.csv", "inspected=new.csv", "output=out"] in list_commands(readme)
    assert "sparker.detect(" in list_python_examples(readme)[0]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_relative_links_resolve_to_files_and_headings(page):
    broken_links = []
    for path, anchor in RELATIVE_LINK.findall(CODE_BLOCK.sub("", read_page(page))):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(f"{path}#{anchor}")
    assert broken_links == []


def test_notebook_detects_cluster_and_writes_report(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for cell in json.loads(read_page(ROOT / "docs/quickstart.ipynb"))["cells"]:
        if cell["cell_type"] == "code":
            assert cell["outputs"] == []
            exec("".join(cell["source"]), namespace)
    assert namespace["result"].p_value < 0.01
    assert namespace["background_result"].p_value > 0.05
    assert np.sum(namespace["top_indices"] >= 500) > 30
    assert "Found:" in read_page(Path("report.html"))
