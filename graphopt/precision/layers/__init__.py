"""What can be narrowed: the forms of each kind of layer, with their errors and times."""
