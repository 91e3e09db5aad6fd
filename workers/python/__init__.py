"""Users' Python on a node: loading it, and the compilers that it calls. Nothing here needs a GPU."""
