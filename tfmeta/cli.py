"""What the commands share: flags made from `Settings`, and errors shown as one message."""

import logging
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from absl import app, flags
from absl import logging as absl_logging

from tfmeta import flagfiles
from tfmeta.errors import DivergedError, InputError
from tfmeta.methods import METHODS
from tfmeta.settings import FLAGS, Names, as_text

flags.disclaim_key_flags()  # so that --help lists the flags defined here as the command's own

_DEFINE: dict[Any, Callable[..., Any]] = {
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
    Names: flags.DEFINE_list,
}
_LISTS = [name for name, field in FLAGS.items() if field.type == Names]


def define_settings(values: flags.FlagValues = flags.FLAGS) -> None:
    for name in FLAGS:
        define_setting(name, _help(name), values)


def define_setting(name: str, text: str, values: flags.FlagValues = flags.FLAGS) -> None:
    """The flag has no default, so that `given` can tell what the user chose."""
    _DEFINE[FLAGS[name].type](name, None, text, flag_values=values)


def define_data_dir() -> None:
    flags.DEFINE_string(
        "data_dir", None, "Holds a folder for each data set. Default: TFMETA_DATA_DIR, or the user's data folder."
    )


def define_pool() -> None:
    text = "Runs at a time on each machine. They share its cores. Default: 1, or on Ray one for each core."
    flags.DEFINE_integer("workers", None, text, lower_bound=1)
    flags.DEFINE_string("ray", None, "Run on Ray: local, or a cluster's address as HOST:PORT or auto.")


def define_model() -> None:
    flags.DEFINE_string("run_dir", None, "A finished run, or a saved classifier. Default: the bundled model.")
    flags.DEFINE_string("backbone", None, "Instead, a pretrained KerasHub preset, such as hf://facebook/dinov2-small.")


def data_dir() -> Path:
    from tfmeta.data.release import default_data_dir

    return Path(flags.FLAGS.data_dir).expanduser() if flags.FLAGS.data_dir else default_data_dir()


def given(values: flags.FlagValues = flags.FLAGS) -> dict[str, Any]:
    """The settings that were set by a flag."""
    chosen = {name: values[name].value for name in FLAGS if name in values and values[name].value is not None}
    return {name: tuple(filter(None, v)) if isinstance(v, list) else v for name, v in chosen.items()}


def read_settings(arguments: Iterable[str]) -> dict[str, Any]:
    """The settings in these arguments, which may name flagfiles. The process's own flags are untouched."""
    values = flags.FlagValues()
    define_settings(values)
    _refuse(_parse(["tfmeta", *arguments], values)[1:])
    return given(values)


def launch(main: Callable[[Sequence[str]], None], takes_arguments: bool = False) -> None:
    """Runs a command's `main` on the arguments that are not flags."""

    def run(argv: Sequence[str]) -> None:
        absl_logging.set_verbosity(absl_logging.ERROR)
        log = logging.getLogger("tfmeta")
        log.addHandler(logging.StreamHandler())
        log.setLevel(logging.INFO)
        log.propagate = False
        _refuse([] if takes_arguments else argv[1:])
        main(argv[1:])

    if {"-h", "--help"} & set(sys.argv):  # absl's own handler exits with a failure
        print(sys.modules["__main__"].__doc__, flags.FLAGS.main_module_help(), sep="\n")
        return
    signal.signal(signal.SIGTERM, _interrupt)
    try:
        app.run(run, flags_parser=lambda argv: _parse(argv, flags.FLAGS))
    except (InputError, DivergedError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt as interrupt:
        print("Interrupted. If a run was training, it is saved, and the same command resumes it.", file=sys.stderr)
        sys.exit(128 + next(iter(interrupt.args), signal.SIGINT))


def _interrupt(number: int, _: object) -> None:
    raise KeyboardInterrupt(number)


def _parse(argv: Sequence[str], values: flags.FlagValues) -> list[str]:
    try:
        return values([argv[0], *flagfiles.expand(argv[1:], _LISTS)])
    except flags.Error as error:
        raise InputError(f"{str(error).rstrip('.')}. See --help.") from None


def _refuse(arguments: Sequence[str]) -> None:
    if arguments:
        raise InputError(
            f"Unexpected argument {arguments[0]!r}. Write flags as --name=value, and lists without spaces."
        )


def _help(name: str) -> str:
    field = FLAGS[name]
    choices = METHODS if name == "model" else field.metadata.get("choices", ())
    models_with: dict[object, list[str]] = {}
    for model, method in METHODS.items():
        models_with.setdefault(method.defaults.get(name, field.default), []).append(model)
    own = [f"{', '.join(models)}: {value}" for value, models in models_with.items() if value != field.default]
    defaults = "; ".join([as_text(field.default), *own])
    return (
        field.metadata["help"] + f" Choices: {', '.join(choices)}." * bool(choices) + f" [{defaults}]" * bool(defaults)
    )
