"""Tables of cases and results, in CSV and Parquet."""
