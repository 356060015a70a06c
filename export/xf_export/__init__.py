"""Turn a trained ExcelFormer into one ONNX graph and, from it, a GPU engine. Needs no torch."""

from xf_export._export import export_model

__all__ = ["export_model"]
