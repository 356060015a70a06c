"""ExcelFormer in torch, and as the CPU kernel takes it in training."""

from xf_trainer._model.embedding import Tables
from xf_trainer._model.inputs import Examples, Inputs
from xf_trainer._model.layers import dropout
from xf_trainer._model.mixup import MIXUPS, Mix
from xf_trainer._model.native import PackedNetwork, predict, suits_kernel, uses_kernel
from xf_trainer._model.network import ExcelFormer
from xf_trainer._model.noise import Noise
