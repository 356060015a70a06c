"""The user's tables, read and encoded once. Nothing here needs torch."""

from xf_trainer._reading.counting import KeyCounts
from xf_trainer._reading.earlier import EarlierModel, column_options, settings_of, settings_to_keep
from xf_trainer._reading.judging import check_features
from xf_trainer._reading.loading import Table, file_reader, read_table
from xf_trainer._reading.spilling import SpillPlan
from xf_trainer._reading.survey import Reader
from xf_trainer._reading.target import with_scale_of
