"""A batch and a model to a block: input columns, label codes and the rows that count."""
