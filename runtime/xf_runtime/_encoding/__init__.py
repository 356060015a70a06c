"""Arrow batches to the graph's inputs. Training and scoring both come through here."""
