"""What `--from` needs beyond the earlier model itself: its weights on new knots, and its memory."""

from xf_trainer._updating.memory import Memory
from xf_trainer._updating.warm_start import WarmStart
