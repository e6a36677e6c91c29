"""What an operator is written against. `cktune.custom` exports from here."""
