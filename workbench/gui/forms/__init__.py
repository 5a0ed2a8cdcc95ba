"""Forms, made from the declarations of boxes."""
