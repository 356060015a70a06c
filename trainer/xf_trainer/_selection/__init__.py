"""Choosing recipes for one table, by trials inside its training rows."""

from xf_trainer._selection.choices import Choice, Chooser
