"""What a network is trained toward: all that differs between tasks and losses."""

from xf_trainer._objectives.objective import Objective
from xf_trainer._objectives.table import OBJECTIVES
from xf_trainer._objectives.values import effective_count
