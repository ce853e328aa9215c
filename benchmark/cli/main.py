"""The `bench` command, and how each way of ending is reported."""

import errno
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NoReturn

import click

from oodarena.base.errors import InputError, OurFault
from oodarena.cli.check import check, verify
from oodarena.cli.compare import compare
from oodarena.cli.listing import list_names
from oodarena.cli.options import BAD_INPUT
from oodarena.cli.run import run
from oodarena.cli.sweep import sweep
from oodarena.cli.train import train

RESUME = "Finished work is kept; repeat the command to resume."
LOST_WORKER_SIGNS = ("Connection closed by peer", "Connection reset by peer", "NCCL error", "gloo/transport")


class Terminated(KeyboardInterrupt):
    """SIGTERM, which schedulers send before they take a machine away."""


def _terminate(number: int, frame: FrameType | None) -> NoReturn:
    raise Terminated


def _fail(message: object, status: int = BAD_INPUT) -> NoReturn:
    click.echo(f"error: {message}", err=True)
    raise SystemExit(status)


@contextmanager
def _reporting() -> Iterator[None]:
    before = signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    except (click.exceptions.NoArgsIsHelpError, click.exceptions.Exit):
        raise
    except click.UsageError as error:
        _fail(_with_choices(error))
    except (InputError, OurFault) as error:
        _fail(error)
    except KeyboardInterrupt as stop:
        _fail(f"stopped. {RESUME}", 128 + (signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT))
    except BrokenPipeError:
        raise
    except OSError as error:
        advice = f" Make room. {RESUME}" if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else ""
        _fail(f"{error.strerror or error}: {error.filename or 'a temporary file or the output'}.{advice}")
    except (RuntimeError, MemoryError) as error:
        from oodarena.attacks.objective import is_out_of_memory

        if is_out_of_memory(error):
            _fail(f"out of memory; try a smaller --batch-size or --size, or a larger device. {RESUME}")
        if any(sign in str(error) for sign in LOST_WORKER_SIGNS):
            _fail(f"another worker died. {RESUME}")
        raise
    finally:
        signal.signal(signal.SIGTERM, before)


def _with_choices(error: click.UsageError) -> str:
    message, command = error.format_message(), error.ctx and error.ctx.command
    if isinstance(error, click.NoSuchOption) and command:
        flags = [flag for option in command.params for flag in option.opts if flag[0] == "-"]
        return f"{message} Choose from {', '.join(flags)}"
    return f"{message} Choose from {', '.join(command.commands)}" if isinstance(command, click.Group) else message


class Bench(click.Group):
    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        with _reporting():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        with _reporting():
            return super().invoke(ctx)


@click.group(
    cls=Bench,
    commands=[run, compare, sweep, check, verify, train, list_names],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="oodarena")
def main() -> None:
    """A benchmark for adversarially robust out-of-distribution detection.

    Start with `bench run --detector ours`, then `bench compare`.

    Exit status: 0 done, 1 check or verify failed, 2 bad input, 3 the attacks cannot be trusted on this detector.
    """
