"""Arguments in, text out. Each command imports the library when it runs, which keeps `--help` quick."""

import os
import sys
from collections.abc import Callable, Sequence

from cyclopts import App, CycloptsError, MissingArgumentError, Parameter

from eigensieve.cli.correct import correct
from eigensieve.cli.demo import demo
from eigensieve.cli.evaluate import evaluate
from eigensieve.cli.fit import fit
from eigensieve.cli.predict import predict
from eigensieve.cli.reproduce import reproduce
from eigensieve.cli.suggest import suggest
from eigensieve.cli.terminal import notify, writing_to
from eigensieve.cli.update import update
from eigensieve.errors import InputError, PeerError, requiring_torch

app = App(
    name="eigensieve",
    help="Fit on plenty of slightly wrong rows and a few trusted ones, with an honest error estimate.",
    default_parameter=Parameter(negative=(), json_list=False),
)
_COMMANDS: tuple[Callable[..., None], ...] = (demo, fit, correct, suggest, update, predict, evaluate, reproduce)
for position, command in enumerate(_COMMANDS):
    app.command(command, sort_key=position)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return the exit status: 2 for a mistake that the user can put right."""
    try:
        command, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
        is_help = command not in _COMMANDS and sys.stdout
        with writing_to(sys.stdout) if is_help else requiring_torch("This command"):
            command(*bound.args, **bound.kwargs)
    except MissingArgumentError as error:
        chain, name = " ".join(error.command_chain or ()), error.argument.name if error.argument else "more"
        lacking = f"a value for {name}" if name.startswith("-") else name
        notify(f"Error: {chain} needs {lacking}. See eigensieve {chain} --help.")
        return 2
    except CycloptsError as error:
        notify(f"Error: {str(error).strip()} See eigensieve --help.")
        return 2
    except PeerError:
        return 2
    except InputError as error:
        notify(f"Error: {error}")
        return 2
    except KeyboardInterrupt:
        notify("Interrupted.")
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has had enough; Python must not flush to it again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0
