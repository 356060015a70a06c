"""ExcelFormer in torch."""

from xf_trainer._model.embedding import Tables
from xf_trainer._model.inputs import Examples, Inputs
from xf_trainer._model.mixup import MIXUPS
from xf_trainer._model.native import suits_kernel
from xf_trainer._model.network import ExcelFormer
