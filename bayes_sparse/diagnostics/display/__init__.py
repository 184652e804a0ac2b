"""A fit in words and in HTML, for a notebook and for the shell's report alike."""
