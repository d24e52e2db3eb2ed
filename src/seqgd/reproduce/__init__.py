"""`seqgd reproduce` runs, draws and checks each result of the paper."""
