"""The exceptions that the command reports in one line, without a traceback."""

from hydra.errors import HydraException, OverrideParseException
from omegaconf.errors import OmegaConfBaseException

from sparker.core.errors import InputError, summarise_error

USER_ERRORS = (InputError, FloatingPointError, OSError, HydraException, OmegaConfBaseException)


def is_launcher_error(error: BaseException) -> bool:
    """Return whether the exception's class belongs to joblib or submitit."""
    return type(error).__module__.startswith(("joblib", "submitit"))


def format_error(error: BaseException) -> str:
    """Return a one-line message. It names the exception's type unless that is a user error."""
    if isinstance(error, OverrideParseException):
        return f"Cannot parse {error.override}. Write key=value, with quotes: \"columns=['a b']\"."
    if isinstance(error, HydraException | OmegaConfBaseException):
        return _format_config_error(error)
    if isinstance(error, USER_ERRORS):
        return str(error)
    return f"{type(error).__name__}: {summarise_error(error)}."


def _format_config_error(error: Exception) -> str:
    """Omit Hydra's search path, and its advice to add an unknown key with +."""
    message = str(error).partition("Config search path")[0].partition("To append")[0]
    if isinstance(error.__cause__, OmegaConfBaseException):
        cause = str(error.__cause__).splitlines()[0]
        message = f"{message.rstrip().rstrip('.')}: {cause}"
    return " ".join(message.split()).rstrip(".") + ". See sparker --help."
