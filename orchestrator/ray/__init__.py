"""All contact with Ray. Only the actors' modules import it at once, so that a node starts meanwhile."""
