"""The `ck` provider: the built-in operators on the templates of AMD's Composable Kernel Tile."""
