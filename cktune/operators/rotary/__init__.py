"""rotary: rotate pairs of each head's columns by an angle that depends on the token's position."""
