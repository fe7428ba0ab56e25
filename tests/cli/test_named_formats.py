import tomllib

import pytest

from pureflux.cli.named_formats import NamedFormat, choose_format
from pureflux.cli.parsing import CommandError

BUILT_IN = {"default": NamedFormat('"{a}"', "The usual")}


@pytest.fixture(autouse=True)
def configure(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CONFIG_DIRS", f"{tmp_path}/first:{tmp_path}/second")
    monkeypatch.delenv("FLUX_JOBS_FORMAT_DEFAULT", raising=False)

    def write(folder, name, text):
        (tmp_path / folder / "flux").mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / "flux" / name).write_bytes(text.encode())

    return write


def test_the_option_beats_the_environment_which_beats_the_default(monkeypatch):
    assert choose_format(None, "jobs", BUILT_IN) == '"{a}"'
    monkeypatch.setenv("FLUX_JOBS_FORMAT_DEFAULT", "{b}")
    assert choose_format(None, "jobs", BUILT_IN) == "{b}"
    assert choose_format("default", "jobs", BUILT_IN) == '"{a}"'


def test_the_nearest_configuration_wins(configure):
    configure("second", "flux-jobs.json", '{"formats": {"x": {"format": "{2}"}, "y": {"format": "{2}"}}}')
    configure("first", "flux-jobs.yaml", "formats: {x: {format: '{1}'}, y: {format: '{1}'}}")
    configure("home", "flux-jobs.toml", '\ufeff# mine\r\n[formats.x]\r\nformat = "{home}"\r\n')
    assert [choose_format(name, "jobs", BUILT_IN) for name in "xy"] == ["{home}", "{1}"]


def test_a_subcommand_has_a_section(configure):
    configure("home", "flux-resource.toml", '[list.formats.x]\nformat = "{b}"')
    assert choose_format("x", "resource list", BUILT_IN) == "{b}"


def test_help_and_get_config_print(configure, capsys):
    configure("home", "flux-jobs.toml", '[formats.x]\nformat = "{b}"\ndescription = "Mine"')
    assert choose_format("help", "jobs", BUILT_IN) is None
    assert capsys.readouterr().out.endswith("  default      The usual\n  x            Mine\n")
    assert choose_format("get-config=default", "jobs", BUILT_IN) is None
    printed = tomllib.loads(capsys.readouterr().out)
    assert printed == {"formats": {"default": {"description": "The usual", "format": '"{a}"'}}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "No such format x"),
        ("[formats.x", "flux-jobs.toml: "),
        ("[formats.x]\ndescription = 'd'", "flux-jobs.toml: .*`format`"),
        ("[formats.default]\nformat = '{b}'", "default is a built-in format"),
    ],
)
def test_mistakes_are_named(configure, text, message):
    configure("home", "flux-jobs.toml", text)
    with pytest.raises(CommandError, match=message):
        choose_format("x", "jobs", BUILT_IN)
