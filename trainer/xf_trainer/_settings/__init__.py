"""What the user asks of training, and what the presets make of it."""

from xf_trainer._settings.deadline import Deadline
from xf_trainer._settings.presets import (
    HEAD_WIDTH,
    WIDE,
    Shape,
    choose_recipe,
    member_recipes,
    student_recipe,
)
from xf_trainer._settings.settings import (
    DEVICES,
    MIXES,
    PRESETS,
    SCALINGS,
    TASKS,
    TRAINING_MODULES,
    TUNINGS,
    Recipe,
    Settings,
    read_config,
)
