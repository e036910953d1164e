"""What programs may rely on. A line of the listing may gain an optional argument or a field, and may lose nothing."""

import dataclasses
import inspect
import subprocess
import sys
import typing
from importlib.metadata import version
from pathlib import Path

import eigensieve as es
from eigensieve.adaptation.adapted import AdaptedModel, Exported
from eigensieve.cli import app
from eigensieve.gap.result import Difference, Gap
from eigensieve.modes.top import TopModes
from eigensieve.optim.closed_form import Risk, Solution
from eigensieve.optim.info import StepInfo
from eigensieve.report.report import Report

METHODS = (
    *(es.SieveRegressor.fit, es.SieveRegressor.predict, es.SieveRegressor.predict_interval),
    *(es.SieveRegressor.update, es.SieveRegressor.suggest, es.SieveRegressor.check),
    *(es.SieveClassifier.predict, es.SieveClassifier.predict_proba, Report.save_html, Report.to_dict),
    *(es.SieveRegressor.estimate_loss, es.SieveRegressor.estimate_mean, es.CorrectedRegressor.fit),
    *(es.NaturalGradient.step, Solution.risk, AdaptedModel.export, Gap.compare),
)
RESULTS = (Report, Gap, StepInfo, Risk, Exported, TopModes, Difference)
NOT_CALLED = (es.InputError, es.LinearizedModel, es.filters, es.filters.Filter)


def signature(name, function):
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return f"{name}{inspect.Signature([each for each in parameters if each.name != 'self'])}"


def records(kind):
    """This dataclass and those inside it."""
    if dataclasses.is_dataclass(kind):
        yield kind
    inner = typing.get_type_hints(kind).values() if dataclasses.is_dataclass(kind) else typing.get_args(kind)
    for each in inner:
        yield from records(each)


def listing():
    named = {name: getattr(es, name) for name in es.__all__}
    named |= {f"filters.{name}": value for name, value in sorted(vars(es.filters).items()) if name[0] != "_"}
    yield from (name if value in NOT_CALLED else signature(name, value) for name, value in named.items())
    yield from (signature(f".{method.__name__}", method) for method in METHODS)
    for kind in dict.fromkeys(each for result in RESULTS for each in records(result)):
        yield f"{kind.__name__}: {', '.join(field.name for field in dataclasses.fields(kind) if field.name[0] != '_')}"
    for command in (name for name in app if not name.startswith("-")):
        arguments = app[command].assemble_argument_collection()
        yield f"eigensieve {command} {' '.join(each.name for each in arguments if each.name != '*')}"


def test_the_public_names_arguments_fields_and_flags():
    assert list(listing()) == Path(__file__).with_name("public_surface.txt").read_text().splitlines()


def test_help_describes_every_argument_and_field():
    described = {
        each: inspect.signature(each).parameters
        for each in (*(getattr(es, name) for name in es.__all__), *METHODS)
        if each not in NOT_CALLED
    }
    results = (kind for result in RESULTS for kind in records(result))
    described |= {kind: [field.name for field in dataclasses.fields(kind)] for kind in results}
    missing = []
    for each, names in described.items():
        text = "\n".join(inspect.getdoc(owner) or "" for owner in getattr(each, "__mro__", [each]))
        names = [name for name in names if name != "self" and name[0] != "_"]
        missing += [f"{each.__qualname__}: {name}" for name in names if f"\n{name} : " not in text]
    assert missing == []


def test_a_fresh_interpreter_finds_every_name():
    program = "from eigensieve.filters import Agreement; from eigensieve import *; filters.Ideal()"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_version_is_the_same_everywhere():
    shown = subprocess.run(
        [sys.executable, "-m", "eigensieve", "--version"], check=True, capture_output=True, text=True
    )
    assert shown.stdout.strip() == es.__version__ == version("eigensieve")
