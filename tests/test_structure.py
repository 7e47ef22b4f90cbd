"""The rules that keep the source readable."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import typer

import asktwice
from asktwice import cli
from asktwice.cli.flags import ARGUMENTS, as_flags, running

SOURCE = Path(asktwice.__file__).parent
# These run a command line, or add flags to another program's.
SPELL_FLAGS = ("cli", "conformance.py", "testing/plugin.py", "testing/ledger.py", "stores/postgres/server")


def texts(path):
    return [
        n.value
        for n in ast.walk(ast.parse(path.read_text()))
        if isinstance(n, ast.Constant) and isinstance(n.value, str)
    ]


def flags(command):
    own = {option for parameter in command.params for option in parameter.opts}
    return own.union(*map(flags, getattr(command, "commands", {}).values()))


FLAGS = flags(typer.main.get_command(cli._app([])))


def test_no_module_imports_itself_by_any_way_round():
    graph = grimp.build_graph("asktwice", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 300  # a circle raises


def test_no_flag_is_spelt_below_the_command_line():
    below = [path for path in SOURCE.rglob("*.py") if not str(path.relative_to(SOURCE)).startswith(SPELL_FLAGS)]
    spelt = {(path.name, flag) for path in below for text in texts(path) for flag in re.findall(r"--[a-z-]+", text)}
    assert len(below) > 300 and not {(name, flag) for name, flag in spelt if flag in FLAGS}


def test_every_argument_that_a_message_names_becomes_a_flag_that_exists():
    mentioned = {name for path in SOURCE.rglob("*.py") for name in re.findall(r"`(\w+)=", path.read_text())}
    mentioned |= {
        name for path in SOURCE.rglob("*.py") for name in re.findall(r'ArgumentError\(\s*"(\w+)"', path.read_text())
    }
    assert mentioned - set(ARGUMENTS) == {"format", "mask", "target", "embedding_function"}  # only in Python
    assert {as_flags(f"`{name}=`") for name in ARGUMENTS} <= FLAGS


def test_every_command_that_a_message_or_a_page_gives_exists_with_its_flags():
    root = Path(__file__).parents[1]
    pages = [path.read_text() for path in (root / "README.md", *root.glob("docs/*.md"))]
    sources = [text for path in SOURCE.rglob("*.py") for text in texts(path)]
    lines = re.findall(r"(?ms)^```sh$(.*?)^```", "\n".join(pages))
    given = re.findall(r"(?m)(?:^|&& )asktwice ([a-z][^\n#&|]*)", "\n".join(lines))
    given += re.findall(r"(?:`|\b[Rr]un:? |with |Use )asktwice ([a-z][^`\n#&|.,;]*)", "\n".join(pages + sources))
    commands = cli._flags_by_command([])
    wrong = []
    for words in map(str.split, given):
        own = commands.get(" ".join(words[:2]), commands.get(words[0]))
        named = {word for word in words if re.fullmatch("--[a-z-]+", word)} - {"--help"}
        if own is None or named - own:
            wrong.append(" ".join(words))
    assert len(given) > 50 and not wrong


def test_a_flag_that_the_running_command_lacks_is_given_with_one_that_has_it():
    with running(["diff", "a"], cli._flags_by_command):
        assert as_flags("Give `base=FILE`, or `key=`.") == "Give asktwice recall --base FILE, or --key."
