"""What the recipe `adapt` adds to a run: its model, a new head, its references and its windows."""
