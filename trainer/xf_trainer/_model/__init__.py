"""ExcelFormer in torch."""
