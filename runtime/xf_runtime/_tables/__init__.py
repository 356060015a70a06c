"""Files and dataframes in, Arrow batches out, and back again."""
