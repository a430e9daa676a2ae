import pytest

from image_osal.cli.schema import Recognize, Run
from pc_osal.cli.cloud_schema import RecognizeSchema, RunSchema
from pc_osal.cli.main import main
from pc_osal.cli.setting_help import iterate_setting_descriptions


@pytest.mark.parametrize("schema", [RunSchema, RecognizeSchema, Run, Recognize])
def test_every_setting_has_a_description(schema):
    descriptions = dict(iterate_setting_descriptions(schema))
    assert descriptions["preset.training.momentum"] == "Used by `sgd` only."
    assert not [key for key, text in descriptions.items() if not text]


def test_help_describes_the_settings_of_its_subcommand(capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["run", "--help"])
    output = capsys.readouterr().out
    assert "  budget: The number of queries per cycle.\n" in output
    assert "ossl." not in output
