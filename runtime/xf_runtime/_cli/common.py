"""Exit statuses, logging and options that every command shares."""

import copy
import logging
import math
import os
import sys
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any, TypeVar, cast

import click

from xf_runtime._backends import BACKEND_CHOICES, SCORING_PRECISIONS
from xf_runtime._base import (
    ExcelFormerError,
    Place,
    as_flag,
    is_out_of_memory,
    path_of,
    place_of,
    quoted,
    speaking,
    without_secrets,
)
from xf_runtime._cli.signals import stopping_on_signals
from xf_runtime._schema import ON_BAD_VALUE
from xf_runtime._scoring import ScoringOptions
from xf_runtime._tables import ReadOptions

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_PACKAGES = ("xf_runtime", "xf_export", "xf_trainer")


class _Location(click.Path):
    def __init__(self, read: Callable[[str], Place]) -> None:
        super().__init__()
        self._read = read

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._read(value)
        except ExcelFormerError as error:
            raise _failure(str(error), 2) from None


PATH, TABLE = _Location(path_of), _Location(place_of)


class Command(click.Command):
    """A command that logs to standard error, and turns errors into exit statuses."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.context_settings.update(help_option_names=["-h", "--help"], max_content_width=100)
        click.version_option(package_name="excelformer")(self)
        self.params.append(
            click.Option(["-q", "--quiet"], is_flag=True, help="Print only warnings and errors.")
        )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        given = list(args)
        try:
            self._refuse_repeats(ctx, args)
            return super().parse_args(ctx, args)
        except click.UsageError as error:  # which may quote a misplaced URI
            for word in given:
                value = word.partition("=")[2] if word.startswith("--") else word
                error.message = error.message.replace(value, without_secrets(value))  # type: ignore[misc]
            raise

    def _refuse_repeats(self, ctx: click.Context, args: list[str]) -> None:
        """Refuse two values for an option that takes one: click would silently keep the last."""
        params = list(map(copy.copy, self.get_params(ctx)))
        singles = [
            p for p in params if isinstance(p, click.Option) and not (p.multiple or p.is_flag)
        ]
        for option in singles:
            option.multiple = True
        parser = click.Command(None, params=params, add_help_option=False).make_parser(ctx)
        given = parser.parse_args(list(args))[0]
        for option in singles:
            values = given.get(str(option.name))
            if isinstance(values, list) and len(set(values)) > 1:
                listed = " and ".join(map(quoted, map(without_secrets, dict.fromkeys(values))))
                raise click.UsageError(f"{option.opts[0]} takes one value, and got {listed}.", ctx)

    def invoke(self, ctx: click.Context) -> Any:
        handler = logging.StreamHandler(sys.stderr)
        level = logging.WARNING if ctx.params.pop("quiet") else logging.INFO
        for logger in map(logging.getLogger, _PACKAGES):
            logger.setLevel(level)
            logger.addHandler(handler)
            ctx.call_on_close(partial(logger.removeHandler, handler))
        with stopping_on_signals(), speaking(as_flag):
            return self._with_exit_status(ctx)

    def _with_exit_status(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # exiting flushes again
            raise _failure("The output's reader closed the pipe before the end.", 1) from error
        except Exception as error:
            if is_out_of_memory(error):
                advice = "Give the job more, or use fewer rows, columns or --threads."
                raise _failure(f"The machine is out of memory. {advice}", 1) from error
            if isinstance(error, ExcelFormerError):
                raise _failure(str(error), error.exit_status) from error
            if isinstance(error, OSError):
                where = f"{error.filename}: " if error.filename else ""
                raise _failure(f"{where}{error.strerror or error}", 1) from error
            raise


def _failure(message: str, status: int) -> click.ClickException:
    failure = click.ClickException(message)
    failure.exit_code = status  # type: ignore[misc]
    return failure


class Amount(click.FloatRange):
    """A range of floats that refuses NaN, which would pass every comparison and disable a limit."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value!r} is not a finite number.", param, ctx)
        return number


def reading_options(command: F) -> F:
    """Add the options for reading a table, which `pop_read_options` gathers."""
    for option in (
        click.option("--date-format", metavar="PATTERN", help="For dates, such as %d/%m/%Y."),
        click.option("--time-zone", metavar="ZONE", help="Where times with no zone are."),
        click.option("--encoding", default="utf-8", show_default=True, help="Of text files."),
        click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
        click.option("--delimiter", metavar="CHAR", help="The separator, or 'tab'."),
        click.option("--query", metavar="SQL", help="The rows to read from a database."),
        click.option("--sheet", metavar="NAME", help="Of a workbook. Default: the one that fits."),
    ):
        command = option(command)
    return command


def scoring_options(command: F) -> F:
    """Add the options for how to run a model."""
    for option in (
        click.option(
            "--on-bad-value",
            type=click.Choice(ON_BAD_VALUE),
            default=ScoringOptions.on_bad_value,
            help="Stop at a cell that cannot be read, or count it and take it as missing.",
        ),
        click.option("--device-index", default="0", metavar="N,N|all", help="Which GPUs to use."),
        threads_option,
        click.option(
            "--precision",
            type=click.Choice(SCORING_PRECISIONS),
            help="Default: the engine's, or fp32.",
        ),
        click.option(
            "--backend", type=click.Choice(BACKEND_CHOICES), default=ScoringOptions.backend
        ),
    ):
        command = option(command)
    return command


def pop_fields(kind: type[T], options: dict[str, Any]) -> T:
    """Build the dataclass `kind` from the options that have its fields' names, and remove them."""
    return kind(**{field.name: options.pop(field.name) for field in fields(cast(Any, kind))})


def pop_read_options(options: dict[str, Any]) -> ReadOptions:
    delimiter = options.pop("delimiter")
    names = ("decimal", "encoding", "date_format", "time_zone", "sheet", "query")
    return ReadOptions(
        delimiter="\t" if delimiter in ("tab", r"\t") else delimiter,
        **{name: options.pop(name) for name in names},
    )


threads_option = click.option(
    "--threads", type=click.IntRange(min=1), help="Default: all the cores that are allowed."
)
