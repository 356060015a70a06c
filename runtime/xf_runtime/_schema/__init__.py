"""A model's features and task together, and the one encoder of training and scoring."""

from xf_runtime._schema.encoder import ON_BAD_VALUE, Encoder
from xf_runtime._schema.schema import Schema
