"""A batch and a design to a block: input columns, label codes and the rows that count."""
