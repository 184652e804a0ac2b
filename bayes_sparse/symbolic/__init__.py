"""Expressions, the programs that they compile to, and the interpreter that runs those."""
