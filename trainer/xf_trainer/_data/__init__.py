"""From raw batches to a schema and encoded rows. Nothing here needs torch."""
