"""The `sonant` command: parse, call, print. A command imports JAX only once it computes."""

import errno
import os
import sys
import warnings
from collections import Counter
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

import sonant
from sonant.cli import (
    align,
    check,
    compare,
    convert,
    embed,
    evaluate,
    lm,
    models,
    options,
    process,
    serve,
    speak,
    stream,
    terminal,
    train,
    transcribe,
    vad,
)
from sonant.errors import SonantError, SonantWarning, UsageError


class _Command(TyperCommand):
    """What every command does before its own work."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a second value for an option that takes one. The parser would keep the last."""
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and _takes_one_value(option) and not ctx.resilient_parsing:
                name = " or ".join([option.opts[0], *option.secondary_opts])
                times = "twice" if count == 2 else f"{count} times"
                raise UsageError(f"{name} was given {times}, and takes one value. Give it once.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        """Warn if the native libraries are missing. `--help` never gets this far."""
        from sonant.kernels import library

        library.load_or_warn()
        return super().invoke(ctx)


def _takes_one_value(option: object) -> bool:
    """A flag counts only if it has an opposite, since repeating a plain flag changes nothing."""
    if not isinstance(option, TyperOption) or option.multiple:
        return False
    return not option.is_flag or bool(option.secondary_opts)


_OUT_OF_MEMORY = (
    "There is not enough memory. Close other programs or raise this one's limit, use a smaller "
    "model or language model, or lower --precision or --batch-seconds. In training, --accumulate N "
    "computes the same batch in N parts."
)

app = typer.Typer(
    help="Train, score and run speech recognisers and voices.",
    no_args_is_help=True,
    add_completion=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS = (
    transcribe.transcribe, stream.stream, serve.serve, align.align, speak.speak, evaluate.evaluate,
    compare.compare, convert.convert, check.check, train.train, train.pretrain, train.train_voice,
    lm.lm, train.export, vad.vad, embed.embed, models.models,
)  # fmt: skip
for command in _COMMANDS:
    app.command(cls=_Command)(options.expand_groups(command))


def _print_version(wanted: bool) -> None:
    if wanted:
        from sonant.kernels import describe_ctc, describe_matmul

        print(f"sonant {sonant.__version__}\nCTC on a CPU: {describe_ctc()}")
        print(f"Native matmul: {describe_matmul()}")
        raise typer.Exit


@app.callback()
def _global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_print_version,
            is_eager=True,
            help="Show the version, and which kernels are in use.",
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    """Run a command. A user's mistake gets one message and no traceback."""
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    process.collect_garbage_rarely()
    warnings.simplefilter("always", SonantWarning)
    warnings.showwarning = lambda message, *_, **__: terminal.report("warning", message)
    terminal.print_notes()
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    try:
        with terminal.checked_output():
            app(prog_name="sonant")
    except Exception as error:
        if process.is_out_of_memory(error):
            terminal.report("error", _OUT_OF_MEMORY)
        elif not isinstance(error, SonantError | OSError):
            raise
        elif getattr(error, "errno", None) != errno.EPIPE:  # As when the output is piped to `head`.
            terminal.report("error", error)
        sys.exit(2 if isinstance(error, UsageError) else 1)
