"""What `--from` needs beyond the earlier model itself: its weights on new knots, and its memory."""

from xf_trainer._updating.inheritance import Inheritance
from xf_trainer._updating.memory import Memory
