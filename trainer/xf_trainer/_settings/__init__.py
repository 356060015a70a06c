"""What the user asks of training, and what the presets make of it."""

from xf_trainer._settings.aims import (
    BALANCED,
    METRICS,
    ThresholdRule,
    read_class_weights,
    read_quantiles,
    read_threshold,
)
from xf_trainer._settings.deadline import Deadline
from xf_trainer._settings.losses import LOSSES, LossEntry, loss_names, loss_of
from xf_trainer._settings.portfolio import (
    FROM_TREES,
    HEADS,
    MOST_CLASSES_FOR_TREES,
    Changes,
    all_changes,
    allowed,
    usual_changes,
)
from xf_trainer._settings.presets import (
    WIDE,
    Shape,
    choose_recipe,
    estimated_seconds,
    room_for_generated,
    student_recipe,
    update_recipe,
    wider_head,
    within_time,
)
from xf_trainer._settings.settings import (
    COLUMN_LISTS,
    DEVICES,
    KEPT_BY_UPDATES,
    MIXES,
    PER_TARGET,
    PRESETS,
    SCALINGS,
    SINGLE_COLUMNS,
    TASK_CHOICES,
    TRAINING_MODULES,
    TUNINGS,
    Recipe,
    Settings,
    read_config,
)
