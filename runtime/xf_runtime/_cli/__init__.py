"""The runtime's commands, and the options and error handling that all the commands share."""

from xf_runtime._cli.common import (
    PATH,
    TABLE,
    Amount,
    Command,
    pop_read_options,
    reading_options,
    threads_option,
)
