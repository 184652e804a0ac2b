"""What a column of text holds, and its values. Files and DataFrames are both read by this."""
