"""`--config`: a file or the name of a shipped config, with any field overridden as `--config.a.b=value`."""

import sys
from pathlib import Path

from absl import flags
from ml_collections import config_flags

from var_jax import configs
from var_jax.errors import UserError, require
from var_jax.workflows.settings import RunSettings, read_settings

SHIPPED = {file.stem: file for file in sorted(Path(configs.__file__).parent.glob("[a-z]*.py"))}
HELP = f"A config file, or one of {', '.join(SHIPPED)}. Override any field as --config.grpo.group_size=16."


def resolve(config: str, overrides: list[str]) -> RunSettings:
    name, colon, argument = config.partition(":")  # What follows a colon goes to `get_config`.
    file = Path(name) if Path(name).is_file() else SHIPPED.get(name)
    require(file, f"--config={name} is neither a file nor one of {', '.join(SHIPPED)}")
    argv, values = [sys.argv[0], f"--config={file}{colon}{argument}", *overrides], flags.FlagValues()
    flag = config_flags.DEFINE_config_file("config", flag_values=values, sys_argv=argv)
    try:
        stray = values(argv)[1:]
    except Exception as error:  # A config is the user's own code, and can raise anything.
        cause = error.args[0] if isinstance(error, KeyError) else str(error).strip().rpartition("\nTypeError: ")[2]
        raise UserError(f"--config={name}: {' '.join(str(cause).split())}") from error
    require(not stray, f"unexpected arguments {stray}; write flags as --name=value")
    return read_settings(RunSettings(), flag.value.to_dict())
