"""What the user asks of training, and what the presets make of it."""

from xf_trainer._settings.deadline import Deadline
from xf_trainer._settings.goals import (
    BALANCED,
    LOG_LOSSES,
    LOSSES,
    METRICS,
    ROBUST_LOSSES,
    ThresholdRule,
    read_class_weights,
    read_quantiles,
    read_threshold,
)
from xf_trainer._settings.presets import (
    HEAD_WIDTH,
    WIDE,
    Shape,
    choose_recipe,
    member_recipes,
    student_recipe,
    update_recipe,
)
from xf_trainer._settings.settings import (
    COLUMN_LISTS,
    DEVICES,
    MIXES,
    PRESETS,
    SCALINGS,
    SINGLE_COLUMNS,
    TASKS,
    TRAINING_MODULES,
    TUNINGS,
    Recipe,
    Settings,
    read_config,
)
