"""CSV and JSON Lines, in files or on standard input.

Bytes are cut into blocks of whole rows, which workers parse on their own. The start of a file
settles how each column is spelt. Arrow converts a clean block directly; any other is read as
text and converted by the same spellings.
"""
