"""From what a user wrote to checked values, with each mistake traced to its line."""
