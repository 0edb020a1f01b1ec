"""The `groupfa` command."""

import argparse
import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module

from groupfa.models.runtime.errors import InputError

COMMANDS = {
    "demo": "Fit the paper's model to the bundled synthetic twin of its cohort.",
    "inspect": "Show what would be fitted, and who would be set aside and why, without fitting.",
    "analyse": "Choose a model by cross-validation, fit and check it, and write its results. "
    "Start here.",
    "fit": "Fit a cohort, and write the posterior, its tables and a report.",
    "compare": "Compare structures and numbers of factors, and write the results of the one "
    "recommended.",
    "predict": "Give new subjects group probabilities, scores and deviations. "
    "For research use only.",
    "simulate": "Write a synthetic cohort drawn from a saved fit.",
    "summarise": "Write each group's count, means and covariances, for a site that may not share "
    "its rows.",
}
EXIT_BAD_INPUT = 2
_EXIT_SIGNAL_OFFSET = 128  # a shell adds the signal's number to this
_EXIT_TIMEOUT_SECONDS = 1.0


class _Terminated(KeyboardInterrupt):
    """A signal to stop, whose number is the argument. It unwinds the work as Ctrl-C does."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one subcommand and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # its encoding may lack a user's letters
    try:
        return run_command(sys.argv[1:] if arguments is None else arguments)
    except (InputError, OSError) as error:
        return _report_exit(str(error), EXIT_BAD_INPUT)
    except MemoryError:
        return _report_exit(
            "out of memory: reduce draws, chains, factors or regions.", EXIT_BAD_INPUT
        )
    except _Terminated as error:
        status = _report_exit("terminated", _EXIT_SIGNAL_OFFSET + error.args[0])
    except KeyboardInterrupt:
        status = _report_exit("interrupted", _EXIT_SIGNAL_OFFSET + signal.SIGINT)
    if arguments is None:  # the process is the command's own
        _schedule_forced_exit(status)
    return status


def run_command(arguments: Sequence[str]) -> int:
    """Run one subcommand and return its exit status. Unlike `main`, let errors propagate."""
    options = _build_parser(arguments[:1]).parse_args(arguments)
    options.command = ["groupfa", *arguments]
    with _handle_termination_signals(), warnings.catch_warnings(), ExitStack() as options.held:
        # The commands print what groupfa's own warnings say.
        warnings.filterwarnings("ignore", module="groupfa", category=UserWarning)
        return options.run(options)


def _schedule_forced_exit(status: int) -> None:
    """Bound the interpreter's wait for worker threads: one that is compiling cannot be stopped."""
    timer = threading.Timer(_EXIT_TIMEOUT_SECONDS, os._exit, [status])
    timer.daemon = True
    timer.start()


def _build_parser(selected: Sequence[str]) -> argparse.ArgumentParser:
    """Return the parser. Only the `selected` subcommands are imported and given their options."""
    parser = argparse.ArgumentParser(
        prog="groupfa",
        description="Bayesian multi-group factor analysis of brain measurements.",
        epilog="Exit status: 0, done; 2, bad input; 3, written but not converged.",
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, purpose in COMMANDS.items():
        aliases = ["analyze"] if name == "analyse" else []
        command = commands.add_parser(name, aliases=aliases, help=purpose, description=purpose)
        if {name, *aliases} & set(selected):
            module = import_module(f"groupfa.cli.commands.{name}")
            module.add_options(command)
            command.set_defaults(run=module.run_command, parser=command)
    return parser


def _report_exit(message: str, status: int) -> int:
    with suppress(OSError):  # the terminal may have gone
        print(f"groupfa: {message}", file=sys.stderr)
    return status


@contextmanager
def _handle_termination_signals() -> Iterator[None]:
    """Have SIGTERM and SIGHUP clean up, unless they are ignored (as under nohup) or handled."""

    def terminate(number: int, _: object) -> None:
        if not isinstance(sys.exception(), _Terminated):  # a repeat would cut the cleaning short
            raise _Terminated(number)

    def repeat_if_lost(lost: sys.UnraisableHookArgs) -> None:
        """Python drops an exception that is raised within a finaliser or a callback from C."""
        if isinstance(lost.exc_value, _Terminated):
            threading.Timer(0.01, signal.raise_signal, lost.exc_value.args).start()
        else:
            usual_hook(lost)

    usual_hook, sys.unraisablehook = sys.unraisablehook, repeat_if_lost
    caught = [
        one
        for one in signal.Signals
        if one.name in ("SIGTERM", "SIGHUP") and signal.getsignal(one) is signal.SIG_DFL
        if threading.current_thread() is threading.main_thread()
    ]
    try:
        for one in caught:
            signal.signal(one, terminate)
        yield
    finally:
        sys.unraisablehook = usual_hook
        for one in caught:
            signal.signal(one, signal.SIG_DFL)
