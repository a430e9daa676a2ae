import json
import math
from importlib import resources

import pytest
from omegaconf import OmegaConf

from pc_osal.active.strategies.registry import STRATEGIES
from pc_osal.cli.main import main

CONFIGS = resources.files("pc_osal.configs") / "experiment"
JOB_COUNTS = {
    "eb_osal_fig6": 27,
    "eb_osal_fig8": 12,
    "eb_osal_fig10": 45,
    "benchmark_instant": 225,
    "benchmark_cpu": 45,
}


def read_swept_values(name):
    params = OmegaConf.create((CONFIGS / f"{name}.yaml").read_text()).hydra.sweeper.params
    return {key: str(values).split(",") for key, values in params.items()}


@pytest.mark.parametrize("name", sorted(path.name[:-5] for path in CONFIGS.iterdir()))
def test_experiment_config_has_expected_job_count_and_runs(name, tiny_overrides, report_calls):
    values = read_swept_values(name)
    assert math.prod(map(len, values.values())) == JOB_COUNTS[name]
    strategies = set(values.get("strategy", ()))
    assert strategies == set(STRATEGIES) if "benchmark" in name else strategies < set(STRATEGIES)

    last = {key: options[-1] for key, options in values.items()}
    if "benchmark" in name:
        last["strategy"] = "margin"
    settings = [
        setting for setting in tiny_overrides if "instant" not in name or "network" not in setting
    ]
    main(["run", f"experiment={name}", *settings, *map("=".join, last.items())])
    ((directory,),) = report_calls
    assert directory.parent.name.startswith(name)
    assert directory.name == ",".join(map("=".join, last.items()))
    config = json.loads((directory / "results.json").read_text())["config"]
    assert config["strategy"] == last.get("strategy", "eb_osal")
    preset = name.removeprefix("benchmark_") if "benchmark" in name else "paper"
    assert config["preset"]["name"] == preset
