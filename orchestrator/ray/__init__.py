"""All contact with Ray. `connection` and `node` import it late, so that the node starts while it loads."""
