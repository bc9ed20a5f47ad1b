"""Commands that are rejected before any output is written, and similar ones that are accepted."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from omegaconf import OmegaConf

import sparker
from sparker.cli import main

FILES = "reference=a.npy inspected=b.npy"
SENSITIVITY = f"task=sensitivity {FILES} signal=s.npy"
GLOBAL = "# @package _global_\n"
USER_CONFIGS = {
    "experiment/typo": GLOBAL + "hooks: {x: 1}",
    "experiment/typo_in_trainer": GLOBAL + "trainer: {max_epochs: 3}",
    "experiment/typo_in_logger": GLOBAL + "logger: {project: x}",
    "experiment/two_encoders": GLOBAL + "defaults: [{override /encoder: [mbert, minilm]}]",
    "experiment/pooled": GLOBAL + "pool: p.npy",
    "experiment/fresh": GLOBAL + "defaults: [{override /data: mixture}]\ndata: {fresh_toys: true}",
    "experiment/grid": GLOBAL + "hydra: {sweeper: {params: {seed: '0,1'}}}",
    "experiment/jets": GLOBAL + "toys: 9",
    "data/custom": "{_target_: sparker.data.module.Files, reference: a.npy, inspected: b.npy}",
    "data/typo": "{_target_: sparker.data.synthetic.Example, colums: [flow]}",
    "experiment/with_plugins": GLOBAL + "plugins: [user_encoders]",
    "logger/untargeted": "name: logs",
    "model/renamed": "name: paper",
    "task/renamed": "name: power",
}
ENCODERS = """
import torch

class Lines(torch.nn.Module):
    takes_text = True

class InstanceLines(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.takes_text = True

class Rows(torch.nn.Module):
    def __init__(self, width=1):
        super().__init__()
"""

REJECTED = [
    # Unknown keys
    ("+trainer.max_epochs=3", "trainer.max_epochs is not a known key (trainer has 'device',"),
    ("+callbacks.x=1", "callbacks.x has no effect without callbacks.x._target_"),
    ("callbacks=checkpoint +callbacks.checkpoint.typo=1", "checkpoint.typo is not a known key"),
    ("callbacks=checkpoint model=ecod", "trains no ensemble"),
    ("experiment=exponential task=power trainer.profiler=simple", "Use task=test"),
    ("logger=[csv,tensorboard] +logger.csv.typo=1", "logger.csv.typo is not a known key"),
    ("+ckpt_path=missing", "ckpt_path is not a known key"),
    ("++model.depth=2", "model.depth is not a known key"),
    ("+task.trials=2", "task.trials is not a known key"),
    ("+embedding.a.b=2", "embedding.a is not a known key"),
    ("+table.caption=x", "table.caption is not a known key"),
    ("+hydra.job.threads=2", "hydra.job.threads is not a known key"),
    (f"{FILES} +data.weights=w", "data.weights is not a known key"),
    ("experiment=planted +data.rows=9", "data.rows is not a known key"),
    ("+encoder.width=2", "encoder.width is not a known key"),
    ("encoder._target_=user_encoders.Rows +encoder.depth=2", "(encoder has 'width')"),
    ("+logger.project=x", "logger.project is not a known key"),
    ("logger=tensorboard +logger.project=x", "logger.project is not a known key"),
    ("logger=none +logger.name=x", "logger.name has no effect"),
    ("model.name=paper", "Use model=paper"),
    ("task.name=power", "Use task=power"),
    # Deletions, lists and repetitions
    ("~toys", "toys cannot be deleted"),
    ("~task", "task cannot be deleted"),
    ("experiment=mixture ~data.fresh_toys", "data.fresh_toys cannot be deleted"),
    ("model=[mmd,energy]", "-m model=A,B"),
    ("-m model=default,[paper,mmd]", "model takes the name of one option"),
    ("hydra/launcher=[basic,joblib]", "hydra/launcher takes the name of one option"),
    ("logger=null", "logger takes the name of one option"),
    ("toys=9 ++toys=19", "toys is given twice"),
    ("trainer=gpu trainer=ddp", "trainer is given twice"),
    ("model={kernels:2} model.kernels=3", "model.kernels is given twice"),
    ("-m seed=0,1 seed=2,3", "seed is given twice"),
    ("experiment=mixture case=1d_bulk", "experiment=mixture has no effect"),
    ("experiment=mixture data=planted", "experiment=mixture has no effect"),
    ("experiment=mixture table=rows_1d", "experiment=mixture has no effect"),
    # Empty values
    ("reference= inspected=", "reference='' is empty"),
    (f"{FILES} pool=", "pool='' is empty"),
    ("experiment=mixture columns=[]", "columns=[] is empty"),
    ("experiment=mixture columns=0", "columns=0 is empty"),
    # The task
    (f"{SENSITIVITY} pool=p.npy", "pool has no effect with task=sensitivity"),
    (f"{SENSITIVITY} data.pool=p.npy", "data.pool has no effect with task=sensitivity"),
    (f"{SENSITIVITY} row_dependence=auto", "row_dependence has no effect"),
    (f"{FILES} signal=s.npy", "Use task=sensitivity, or drop signal="),
    ("task=collect experiment=mixture", "experiment has no effect with task=collect"),
    ("task=collect model=paper", "model has no effect with task=collect"),
    ("task=collect encoder=clip", "encoder has no effect with task=collect"),
    ("task=collect logger=tensorboard", "logger has no effect with task=collect"),
    ("experiment=jets task=pretrain seed=1", "seed has no effect with task=pretrain"),
    ("experiment=jets task=pretrain encoder.checkpoint=x.pt", "encoder.checkpoint has no effect"),
    ("experiment=mixture task=rows toys=999", "toys has no effect with task=rows"),
    # The data
    ("experiment=mixture reference_weights=0", "reference_weights has no effect with data=mixture"),
    ("experiment=mixture variations={}", "variations has no effect with data=mixture"),
    ("experiment=mixture exclude_columns=[x]", "exclude_columns has no effect with data=mixture"),
    ("experiment=mixture task=sensitivity signal=s.npy", "signal has no effect with data=mixture"),
    ("missing_values=?", "missing_values has no effect on the built-in example"),
    ("data.pool=p.npy", "data.pool has no effect on the built-in example"),
    (f"{FILES} data.inspected=c.npy", "inspected has no effect because data.inspected replaces"),
    (f"{FILES} datasets=elsewhere", "datasets has no effect"),
    ("experiment=dante data.root=here datasets=elsewhere", "datasets has no effect"),
    (f"{FILES} expected_uncertainty=9", "expected_uncertainty has no effect without expected"),
    ("case=unrelated_256 data.size=2", "data.size has no effect with data.anomaly=unrelated"),
    (f"{FILES} pool=p.npy reference_groups=g", "reference_groups has no effect with fresh toys"),
    ("experiment=mixture data.fresh_toys=true expected_uncertainty=200", "with fresh toys"),
    ("experiment=mixture data.fresh_toys=true task=power row_dependence=none", "with fresh toys"),
    # The encoder and the model
    (f"{FILES} embedding.precision=bf16", "embedding.precision has no effect without an encoder"),
    ("experiment=jets encoder.checkpoint=x.pt encoder.steps=9", "encoder.steps has no effect"),
    ("reference=. inspected=. exclude_columns=a", "exclude_columns has no effect on images"),
    (f"{FILES} encoder=[mbert,minilm] columns=[a]", "columns has no effect on images or lines"),
    (f"{FILES} encoder=[mbert,minilm] +encoder.mbert.x=1", "encoder.mbert.x is not a known key"),
    (f"{FILES} encoder=[mbert,minilm] +encoder.pooling=first", "encoder.NAME.pooling"),
    (f"{FILES} encoder=minilm missing_values=a", "missing_values has no effect on images or lines"),
    (f"{FILES} encoder._target_=user_encoders.Lines categorical_columns=a", "lines of text"),
    (f"{FILES} encoder._target_=user_encoders.InstanceLines missing_values=a", "tables only"),
    ("experiment=mixture task=rows model=mmd", "model=mmd does not score rows"),
    ("experiment=mixture task=surface model=paper model.records=2", "model.records has no effect"),
    ("-m experiment=exponential task=power model.kernels=2,5", "Use model=paper"),
    ("experiment=exponential task=sensitivity model.loss=bce", "Use model=paper"),
    # Sweeps
    ("table.title=x", "table.title has no effect in a single run"),
    ("hydra/launcher=joblib hydra.launcher.n_jobs=2", "hydra/launcher has no effect in a single"),
    ("hydra.sweep.dir=x", "Add -m"),
    ("hydra.run.dir=x", "Use output="),
    ("-m seed=0,1 table.across=toys", "toys is not swept"),
    ("-m seed=0,1 +trainer.max_epochs=3", "trainer.max_epochs is not a known key"),
    ("-m seed=0,1 +hydra.launcher.n_jobs=2", "hydra.launcher.n_jobs is not a known key"),
    ("-m experiment=mixture task=rows toys=9,19", "toys has no effect"),
    ("-m experiment=mixture,dante columns=[x]", "columns has no effect with data=dante"),
    ("-m experiment=mixture task=test,rows row_dependence=none", "with task=rows"),
    ("-m seed=0,1 model=default,best", "Could not find 'model/best'"),
    # The user's config files
    *(
        (f"--config-dir user_conf {arguments}", message)
        for arguments, message in [
            ("experiment=typo", "'hooks'"),
            ("experiment=typo_in_trainer", "'max_epochs'"),
            ("experiment=typo_in_logger", "logger.project is not a known key"),
            ("experiment=two_encoders", "gives encoder a list"),
            (f"experiment=pooled {SENSITIVITY}", "pool has no effect"),
            ("experiment=fresh task=rows", "data.fresh_toys has no effect"),
            ("experiment=grid", "hydra.sweeper.params has no effect"),
            ("experiment=jets", "experiment/jets.yaml has no effect"),
            ("data=custom exclude_columns=a", "exclude_columns has no effect"),
            ("-m data=typo seed=0,1", "data.colums is not a known key"),
            ("-m experiment=with_plugins,mixture", "plugins must be the same in every job"),
            ("logger=untargeted", "without logger._target_"),
            ("model=renamed", "defaults: [paper, _self_]"),
            ("task=renamed", "defaults: [power, _self_]"),
        ]
    ),
]
ACCEPTED = [
    "toys=9 toys=9",
    "~logger",
    "plugins=[]",
    "task=collect plugins=user_encoders",
    "+size=9 toys=${size}",
    "columns=[flow]",
    f"{FILES} columns=0 exclude_columns=[] variations={{}}",
    f"{FILES} pool=p.npy row_dependence=serial",
    f"{FILES} encoder._target_=user_encoders.Rows +encoder.width=2 exclude_columns=a",
    f"{SENSITIVITY} pool=null reference_weights=w missing_values=?",
    "reference=${datasets}/a.npy inspected=b.npy datasets=here",
    "task=collect seed=3 overwrite=true logger=none",
    "experiment=jets task=pretrain seed=0 data.files=2 encoder.steps=3",
    "experiment=mixture task=power row_dependence=serial",
    "experiment=mixture task=rows model=ecod data.fresh_toys=false",
    "logger=tensorboard +logger.flush_secs=1",
    "logger=wandb +logger.notes=x",
    "--config-dir user_conf experiment=fresh data=exponential",
    "-m experiment=mixture,dante datasets=here embedding.batch_size=8",
    "-m experiment=mixture task=test,rows toys=99",
    "-m encoder=glob(resnet1?) seed=range(2)",
    "table=suite case=cluster_8 model=default datasets=here hydra/launcher=joblib",
]


@pytest.fixture(autouse=True)
def _write_user_files(tmp_path):
    (tmp_path / "user_encoders.py").write_text(ENCODERS)
    for name, content in USER_CONFIGS.items():
        path = tmp_path / "user_conf" / f"{name}.yaml"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
    yield
    sys.modules.pop("user_encoders", None)


class ValidationComplete(BaseException):
    """Ends a command after its validation, before its jobs."""


@pytest.fixture
def validate_command(run_cli, monkeypatch):
    """Return a function that runs the command's validation, and returns whether it finished."""
    validate_jobs = main.validate_jobs

    def validate_and_stop(config):
        validate_jobs(config)
        raise ValidationComplete

    def run_validation(arguments):
        try:
            run_cli(*shlex.split(arguments))
        except ValidationComplete:
            return True
        return False

    monkeypatch.setattr(main, "validate_jobs", validate_and_stop)
    return run_validation


@pytest.mark.parametrize(("arguments", "message"), REJECTED, ids=[case[0] for case in REJECTED])
def test_command_ineffective_key_rejected_before_output(run_cli, capsys, arguments, message):
    with pytest.raises(SystemExit) as exit_info:
        run_cli(*shlex.split(arguments))
    assert message in exit_info.value.code
    assert "\n" not in exit_info.value.code
    assert capsys.readouterr() == ("", "")
    input_names = {"user_conf", "user_encoders.py", "__pycache__"}
    assert {path.name for path in Path().iterdir()} <= input_names


@pytest.mark.parametrize("arguments", ACCEPTED)
def test_command_effective_or_harmless_keys_accepted(validate_command, arguments):
    assert validate_command(arguments)


@pytest.mark.parametrize(
    "path",
    sorted(main.CONFIG_DIRECTORY.parent.glob("experiments/table/*.yaml")),
    ids=lambda path: path.stem,
)
def test_command_packaged_table_accepted(validate_command, path):
    parameters = OmegaConf.select(OmegaConf.load(path), "hydra.sweeper.params") or {}
    subset = " ".join(f"{key}={values.split(',')[-1]}" for key, values in parameters.items())
    assert validate_command(f"table={path.stem} datasets=here {subset}")


@pytest.mark.parametrize(
    "arguments", ["data.reference=a.npy data.inspected=b.npy", "--config-dir user_conf data=custom"]
)
def test_command_files_named_in_data_not_replaced_by_example(run_cli, rng, arguments):
    np.save("a", rng.normal(size=40))
    np.save("b", rng.normal(size=20))
    run_cli(*arguments.split(), "toys=9", "logger=none", "output=out")
    assert sparker.load("out").n_reference == 40


def test_sweep_validation_custom_argument_keeps_torch_out_of_parent(tmp_path):
    program = """if True:
        import sys
        from sparker.cli.main import main

        try:
            main()
        finally:
            assert "torch" not in sys.modules
    """
    arguments = "-m", "seed=0,1", "encoder._target_=user_encoders.Rows", "+encoder.depth=2"
    command = [sys.executable, "-c", program, *arguments]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 1
    assert process.stderr.startswith("sparker: encoder.depth is not a known key")
    assert process.stderr.count("\n") == 1
    assert not (tmp_path / "outputs").exists()
