"""From raw batches to a schema and encoded rows. Nothing here needs torch."""

from xf_trainer._data.crossing import add_crosses
from xf_trainer._data.dataset import Dataset
from xf_trainer._data.deriving import add_derived
from xf_trainer._data.earlier import EarlierModel
from xf_trainer._data.information import mutual_information
from xf_trainer._data.leaks import warn_of_leaks
from xf_trainer._data.loading import Loaded, Reader, file_reader, load
from xf_trainer._data.rare_levels import usual_unseen_shares
from xf_trainer._data.scaling import N_KNOTS, Scaling
from xf_trainer._data.selection import select_features
from xf_trainer._data.splitter import Split, Splitter
from xf_trainer._data.statistics import FEW_CODES, Halves, Statistics, embedding_rows
