"""The hardware: GPU models, element types, occupancy and the model's constants."""
