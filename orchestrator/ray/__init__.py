"""All contact with Ray. `session`, `embedded` and `head` import it late, so that a node starts meanwhile."""
