"""What each family of models fixes in its code, and how its config spells the rest."""
